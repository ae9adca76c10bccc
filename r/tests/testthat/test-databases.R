skip_without_engine()
skip_if_not_installed("dbplyr")

air <- transform(airquality, name = month.name[Month], Late = ifelse(Month > 6, Wind, NA))

expect_lazy_fit <- function(con) {
  DBI::dbWriteTable(con, "air", air, row.names = FALSE, overwrite = TRUE)
  lazy <- dplyr::filter(dplyr::tbl(con, "air"), Day > 2)
  rows <- air[air$Day > 2, ]
  before <- options(relfit.chunk_cells = 40)
  on.exit(options(before))
  fetched <- integer()
  note <- function(x) fetched <<- c(fetched, length(x))
  suppressMessages(trace("to_engine", bquote(.(note)(x)), print = FALSE, where = rf_glm))
  # `Late` is missing throughout the first chunks.
  ours <- rf_glm(Ozone ~ log(Late) + name, quasipoisson, lazy, weights = Day)
  suppressMessages(untrace("to_engine", where = rf_glm))
  expect_equal(c(max(fetched), sum(fetched)), c(10, 4 * nrow(rows)))

  theirs <- both(glm(Ozone ~ log(Late) + name, quasipoisson, rows, weights = Day))$theirs
  expect_same(list(ours = ours, theirs = theirs), coef, vcov)
  for (type in c("link", "response")) {
    scored <- predict(ours, dplyr::filter(lazy, Month > 6), type = type)
    expect_s3_class(scored, "tbl_lazy")
    scored <- dplyr::collect(scored)
    expect_close(scored$prediction, unname(predict(theirs, scored, type = type)))
  }
  rounded <- rf_lm(Temp ~ I(floor(Wind) / ceiling(Wind)) + round(Wind / 2), lazy)
  expect_close(dplyr::pull(predict(rounded, lazy)), unname(predict(rounded, rows)))
  expect_error(rf_lm(Ozone ~ Wind, dplyr::filter(lazy, Day > 99)), "no rows")
  copy <- unserialize(serialize(ours, NULL))
  expect_output(print(summary(copy)), "log\\(Late\\)")
  expect_error(residuals(copy), "connection")
  expect_error(predict(ours, dplyr::select(lazy, Late)), "no column name")
  expect_equal(DBI::dbGetQuery(con, "SELECT 1 AS one")$one, 1)
}

test_that("a lazy table in SQLite is streamed, and scored there", {
  skip_if_not_installed("RSQLite")
  con <- DBI::dbConnect(RSQLite::SQLite())
  on.exit(DBI::dbDisconnect(con))
  expect_lazy_fit(con)
})

test_that("a lazy table in PostgreSQL is streamed, and scored there", {
  skip_if_not_installed("RPostgreSQL")
  # The driver finds the server by PGHOST, PGPORT and their like.
  skip_if_not(nzchar(Sys.getenv("RELFIT_TEST_POSTGRES")), "there is no PostgreSQL server")
  con <- DBI::dbConnect(RPostgreSQL::PostgreSQL())
  on.exit(DBI::dbDisconnect(con))
  expect_lazy_fit(con)
})

test_that("SQL takes and gives R's values", {
  con <- rf_connect(seed = 1)
  on.exit(close(con))
  d <- data.frame(n = c(1L, NA), x = c(NaN, 0.5), flag = c(NA, TRUE), text = c("\u00e9", NA),
                  day = as.Date(c(NA, "2024-02-29")), at = .POSIXct(c(1.5, NA), "UTC"))
  expect_equal(rf_sql(con, "FROM t", tables = list(t = d)), transform(d, x = c(NA, 0.5)))
  script <- c("CREATE TABLE p[i:0...0] (x) AS SELECT vector($v);",
              "CREATE TABLE p[i:1...] (x) AS SELECT x * $rate FROM p[i-1];", "FROM p[$n]")
  expect_equal(rf_sql(con, script, list(v = c(1, 2), rate = 0.5, n = 2))$x, list(c(0.25, 0.5)))
  tables <- list(m = rf_lm(dist ~ speed, cars), cars = cars)
  scored <- rf_sql(con, "FROM ML.PREDICT(MODEL m, TABLE cars)", tables = tables)
  expect_close(scored$prediction, unname(fitted(tables$m)))
  expect_error(rf_sql(con, "SELEC 1"), class = "relfit_sql_error")
})
