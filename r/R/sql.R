# Recursive SQL, and clusters.

rf_connect <- function(path = NULL, ..., cluster = NULL) {
  options <- c(with_whole_numbers(list(...)), resources(NULL, NULL, cluster)["cluster"])
  if (!is.null(path)) options$path <- path.expand(path)
  structure(list(handle = do.call(engine, c("relfit:connect", options))), class = "rf_connect")
}

rf_sql <- function(con, script, params = list(), tables = list()) {
  handle <- handle_of(con, "rf_connect")
  if (is.data.frame(tables) || !is_named(tables) || !is_named(params)) {
    abort("params and tables must be lists with names, as in tables = list(cars = mtcars)")
  }
  for (name in names(tables)) invoke(handle, "register", name, sql_table(tables[[name]]))
  values <- if (length(params)) Map(to_engine, with_whole_numbers(params), names(params))
  result <- engine("relfit.r.tables:run_sql", handle, paste(script, collapse = "\n"), values)
  if (length(result)) result else invisible(result)
}

is_named <- function(x) sum(nzchar(names(x))) == length(x)

sql_table <- function(x) {
  if (inherits(x, c("rf_model", "rf_glmnet"))) {
    return(portable_handle(x))
  }
  table <- as_table(x)
  open_source(if (in_memory(table) && !is.data.frame(table)) as.data.frame(table) else table)
}

rf_cluster <- function(workers = NULL, ...) {
  options <- with_whole_numbers(list(workers = workers, ...))
  structure(list(handle = do.call(engine, c("relfit:Cluster", options))), class = "rf_cluster")
}

close.rf_connect <- close.rf_cluster <- function(con, ...) {
  if (is_live(con$handle)) invoke(con$handle, "close")
  invisible()
}

print.rf_connect <- print.rf_cluster <- function(x, ...) {
  cat("<relfit ", if (inherits(x, "rf_cluster")) "cluster" else "connection", ">\n", sep = "")
  invisible(x)
}
