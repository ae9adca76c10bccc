skip_without_engine()

test_that("families are taken as objects, functions and names", {
  expect_same_fit(glm(breaks ~ wool * tension, poisson, warpbreaks))
  expect_same_fit(glm(am ~ wt, "binomial", mtcars))
  expect_same_fit(glm(cbind(ncases, ncontrols) ~ agegp, binomial("cloglog"), esoph))
  expect_same_fit(glm(mpg ~ wt, quasi("log", "mu^2"), mtcars, start = c(3, 0)))
  expect_same_fit(glm(Days ~ Eth + Age, MASS::negative.binomial(1.3), MASS::quine))
  expect_error(rf_glm(mpg ~ wt, quasi(power(1 / 3), "mu"), mtcars), "no link 'mu\\^0.333'")
  expect_error(rf_glm(mpg ~ wt, mtcars), "name it")
})

test_that("subset, weights and offset are expressions over the data and the workspace", {
  least <- 15
  w <- seq_len(32) %% 4
  expect_same_fit(lm(mpg ~ poly(wt, 2), mtcars, mpg > least, w, offset = log(hp)))
  expect_same_fit(glm(carb ~ wt, poisson, mtcars, 1 / qsec, -(3:5), offset = log(gear)))
  expect_same_fit(lm(mpg ~ scale(wt), mtcars, subset = c(9, 3, 3, 20, 1, 1, 30)))
  expect_same_fit(lm(mpg ~ wt, mtcars, subset = c("Valiant", "Merc 230", "Fiat 128", "Volvo 142E")))
  expect_same_fit(lm(Temp ~ Wind, airquality, subset = Ozone > 20, na.action = na.exclude))
  expect_same_fit(lm(mpg ~ wt, mtcars, weights = NULL, subset = NULL))
  expect_close(coef(do.call(rf_lm, list(mpg ~ wt, mtcars, weights = w))),
               coef(lm(mpg ~ wt, mtcars, weights = w)))
})

test_that("values from the workspace keep their names, and their values at the fit", {
  ns <- splines::ns
  k <- 3
  breaks <- c(0, 100, 200.5, Inf)
  pair <- expect_same_fit(lm(mpg ~ ns(wt, k):factor(am) + cut(hp, breaks), mtcars))
  expected <- predict(pair$theirs, mtcars[1:3, ])
  k <- 5
  expect_close(predict(pair$ours, mtcars[1:3, ]), expected)
  expect_close(model.matrix(pair$ours), model.matrix(pair$theirs))
  expect_close(coef(rf_lm(mpg ~ ns(wt, k), csv_of(mtcars))), coef(lm(mpg ~ ns(wt, k), mtcars)))
})

test_that("variables need no data frame", {
  pair <- expect_same_fit(lm(stack.loss ~ stack.x))
  expect_same(pair, function(m) predict(m, list(stack.x = stack.x[1:2, ])))
  expect_same_fit(lm(cars$dist ~ cars$speed + I(cars[, "speed"]^2)))
  expect_same_fit(lm(c(1, 5, 2, 8) ~ seq_len(4)))
  expect_same_fit(lm(y ~ x, list(y = c(1, 5, 2, 8), x = 1:4)))
  expect_same_fit(lm("mpg ~ . - wt + 0", mtcars))
  expect_same_fit(lm(mpg ~ 1, mtcars))
})

test_that("R evaluates what the engine lacks, on data in memory", {
  log <- function(x) base::log(x + 1)
  pair <- expect_same_fit(lm(mpg ~ log(wt) + poly(cosh(drat), 2) + substr(gear, 1, 1), mtcars))
  expect_same(pair, function(m) predict(m, mtcars[c(1, 30), ]))
  expect_error(rf_save(pair$ours, tempfile()), "only R can evaluate")
  expect_error(rf_lm(mpg ~ cosh(drat), csv_of(mtcars)), "cosh\\(\\)")
  expect_error(rf_lm(mpg ~ log(wt), csv_of(mtcars)), "log\\(\\)")
  expect_same_fit(lm(mpg ~ factor(gear, exclude = 5) + ifelse(am == 1, wt, 0), mtcars))
  expect_same_fit(lm(breaks ~ ifelse(wool == "A", tension, 0), warpbreaks))
})

test_that("contrasts come from the argument, the attribute and the option", {
  expect_same_fit(lm(ncases ~ agegp + C(tobgp, , 1) + droplevels(alcgp), esoph))
  given <- list(wool = contr.treatment, tension = "contr.helmert")
  expect_same_fit(lm(breaks ~ wool * tension, warpbreaks, contrasts = given))
  marked <- warpbreaks
  contrasts(marked$tension, 1) <- cbind(up = c(-1, 0, 2))
  pair <- expect_same_fit(lm(breaks ~ wool * tension, marked))
  expect_same(pair, model.matrix)

  before <- options(contrasts = c("contr.sum", "contr.helmert"))
  on.exit(options(before))
  pair <- expect_same_fit(lm(ncases ~ agegp + factor(ncontrols %% 3) + I(ncontrols > 9), esoph))
  expect_close(coef(rf_lm(mpg ~ factor(cyl), csv_of(mtcars))), coef(lm(mpg ~ factor(cyl), mtcars)))
  options(before)
  expect_same(pair, model.matrix)
})

test_that("na.omit, na.exclude and na.fail are R's", {
  for (action in list(na.omit, "na.exclude")) {
    pair <- expect_same_fit(glm(Ozone ~ Solar.R, Gamma, airquality, na.action = action))
    expect_same(pair, na.action, weights, printed_summary)
  }
  expect_error(rf_lm(Ozone ~ Wind, airquality, na.action = na.fail), "missing values")
})

test_that("a formula may have over a thousand terms", {
  set.seed(1)
  wide <- as.data.frame(matrix(rnorm(1300 * 1200), 1300))
  formula <- reformulate(names(wide)[-1], "V1")
  expect_close(coef(rf_lm(formula, wide)), coef(lm(formula, wide)))
})
