# dbplyr's lazy tables: streamed to the engine for a fit, and scored in their own database.

open_lazy <- function(table) {
  stream <- function(columns, take) {
    chosen <- dplyr::select(dplyr::ungroup(table), dplyr::all_of(columns))
    rows <- max(1, getOption("relfit.chunk_cells", 2e6) %/% length(columns))
    each_chunk(dbplyr::remote_con(table), dbplyr::sql_render(chosen), rows, function(chunk) {
      take(unname(Map(to_engine, chunk, names(chunk))))
    })
  }
  engine("relfit.r.tables:lazy_table", as.list(enc2utf8(colnames(table))), stream)
}

each_chunk <- function(connection, query, rows, action) {
  if (inherits(connection, "PostgreSQLConnection")) {
    # This driver would receive the whole result at once, so a cursor holds it on the server.
    DBI::dbExecute(connection, paste("DECLARE relfit_rows NO SCROLL CURSOR WITH HOLD FOR", query))
    on.exit(DBI::dbExecute(connection, "CLOSE relfit_rows"))
    fetch <- function() DBI::dbGetQuery(connection, sprintf("FETCH %d FROM relfit_rows", rows))
  } else {
    result <- DBI::dbSendQuery(connection, query)
    on.exit(DBI::dbClearResult(result))
    fetch <- function() DBI::dbFetch(result, rows)
  }
  while (NROW(chunk <- fetch())) action(chunk)
}

dialects <- c(
  duckdb_connection = "duckdb", SQLiteConnection = "sqlite",
  PqConnection = "postgres", PostgreSQLConnection = "postgres",
  MariaDBConnection = "mysql", MySQLConnection = "mysql"
)

# The table with a column `prediction`, or with one for each class.
predict_lazy <- function(object, table, type, wants_errors = FALSE) {
  if (wants_errors) abort("a database gives no standard errors or intervals. Use collect() first.")
  connection <- dbplyr::remote_con(table)
  dialect <- dialects[inherits(connection, names(dialects), which = TRUE) > 0]
  if (!length(dialect)) {
    abort(
      "relfit writes SQL for DuckDB, SQLite, PostgreSQL and MySQL, and not for a ",
      class(connection)[1], ". Use collect() first."
    )
  }
  if (length(absent <- setdiff(object$engine$columns, colnames(table)))) {
    abort("the lazy table has no column ", absent[1])
  }
  sql <- engine("relfit.r.sql:scoring_sql", portable_handle(object), unname(dialect[1]), type)
  dplyr::mutate(table, !!!lapply(sql, dbplyr::sql))
}
