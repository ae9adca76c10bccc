skip_without_engine()

test_that("every kind of missing value stays missing", {
  set.seed(1)
  with_gaps <- function(x) replace(x, sample(60, 4), NA)
  d <- data.frame(
    y = replace(with_gaps(rnorm(60)), 1, NaN), count = with_gaps(rpois(60, 5)),
    flag = with_gaps(runif(60) < 0.5), text = with_gaps(sample(c("NA", "", "b"), 60, TRUE)),
    level = with_gaps(factor(sample(c("z", "a"), 60, TRUE), c("z", "unused", "a"))),
    kept = addNA(with_gaps(gl(2, 30))), day = with_gaps(as.Date("2024-01-01") + sample(60)),
    at = with_gaps(as.POSIXct("2024-01-01", "Asia/Tokyo") + 1e6 * runif(60)),
    span = with_gaps(as.difftime(runif(60), units = "hours")), `a b` = rnorm(60),
    check.names = FALSE
  )
  expect_same_fit(lm(y ~ ., d))
  expect_same_fit(lm(y ~ I(at > "2024-01-05") + I(day - as.Date("2024-01-01")) + is.na(text), d))
  expect_same_fit(lm(Ozone ~ Solar.R, tibble::as_tibble(airquality)))
})

test_that("64-bit integers keep every digit", {
  skip_if_not_installed("bit64")
  ids <- bit64::as.integer64("9007199254740992") + c(0, 1, 0, 1, NA, 1)
  d <- data.frame(y = c(1, 5, 2, 7, 9, 6), id = ids, small = bit64::as.integer64(c(1:5, NA)))
  expect_close(coef(rf_lm(y ~ factor(id), d))[2], c(`factor(id)9007199254740993` = 4.5))
  expect_close(unname(coef(rf_lm(y ~ small, d))), unname(coef(lm(y[1:5] ~ I(1:5), d))))
  expect_identical(rf_sql(rf_connect(), "FROM t", tables = list(t = d))$id, ids)
})

test_that("text sorts in the user's locale", {
  d <- data.frame(y = c(1, 4, 2, 8, 5, 7), car = c("SUV", "hatch", "Van"))
  before <- Sys.getlocale("LC_COLLATE")
  on.exit(Sys.setlocale("LC_COLLATE", before))
  for (locale in c("C", "C.UTF-8", "en_US.UTF-8")) {
    if (!nzchar(suppressWarnings(Sys.setlocale("LC_COLLATE", locale)))) next
    for (data in list(d, csv_of(d))) {
      expect_close(coef(rf_lm(y ~ car, data)), coef(lm(y ~ car, d)))
      expect_close(coef(rf_lm(y ~ factor(car), data)), coef(lm(y ~ factor(car), d)))
    }
  }
})

test_that("a glob of files gives the data frame's model", {
  dir.create(folder <- tempfile())
  for (month in 5:9) {
    write.csv2(airquality[airquality$Month == month, ], file.path(folder, paste0(month, ".csv")),
               row.names = FALSE)
  }
  formula <- Ozone ~ poly(Wind, 2) + factor(Month)
  pair <- both(glm(formula, quasipoisson, airquality, subset = Day > 3))
  before <- setwd(folder)
  pair$ours <- rf_glm(formula, quasipoisson, "*.csv", subset = Day > 3)
  setwd(before)
  expect_same(pair, coef, fitted, na.action, model.matrix, rstandard, printed_summary)
  files <- file.path(folder, "*.csv")
  expect_close(predict(pair$ours, files), predict(pair$theirs, airquality))
  expect_error(model.frame(delete.response(terms(pair$ours)), airquality), "use predict")
  expect_close(head(rf_read(files, columns = "Ozone"), 5), airquality[1:5, 1, FALSE])
})

test_that("a large table's rows stay out of R", {
  before <- options(relfit.max_rows = 10)
  on.exit(options(before))
  ours <- rf_lm(Ozone ~ Wind, csv_of(airquality))
  theirs <- lm(Ozone ~ Wind, airquality)
  expect_equal(printed_summary(ours), printed_summary(theirs)[-(2:5)])
  expect_equal(printed(ours), printed(theirs))
  expect_close(BIC(ours), BIC(theirs))
  expect_error(fitted(ours), "116 rows into R's memory")
})

test_that("a column that cannot be used matters only if it is", {
  d <- transform(cars, z = complex(real = speed))
  d$notes <- as.list(d$speed)
  expect_same_fit(lm(dist ~ speed, d))
  expect_error(rf_lm(dist ~ z, d), "complex")
  expect_error(rf_lm(dist ~ speed, "no such file.csv"), class = "relfit_data_error")
  expect_error(rf_lm(dist ~ speed, as.matrix(cars)), "must be a data frame")
})

test_that("a text is one level in every encoding", {
  accented <- c("\u00e9", iconv("\u00e9", "UTF-8", "latin1"))
  d <- data.frame(y = sin(1:8), text = c(accented, "z", NA, "a", "a", rev(accented)))
  expect_close(coef(rf_lm(y ~ text, d)), coef(lm(y ~ text, d)))
})
