skip_without_engine()
for (package in c("nnet", "MASS", "broom")) skip_if_not_installed(package)

housing <- MASS::housing
# R's optimisers reach about 1e-5, and polr differences its Hessian numerically.
tolerance <- 1e-4
quietly <- function(f) function(m) suppressMessages(suppressWarnings(f(m)))
predictions <- function(data) function(m) list(predict(m, data), predict(m, data, type = "probs"))

test_that("multinom's methods give nnet's results", {
  multinom <- nnet::multinom
  pairs <- list(
    both(multinom(Sat ~ Infl + Cont, housing, Freq, trace = FALSE, reltol = 1e-14)),
    both(multinom(factor(am) ~ log(wt), mtcars, trace = FALSE, reltol = 1e-14, maxit = 999)),
    both(multinom(cbind(cyl, gear, carb) ~ wt, mtcars, trace = FALSE, reltol = 1e-14))
  )
  for (pair in pairs) {
    data <- eval(pair$ours$call$data)
    expect_same(pair, coef, vcov, deviance, AIC, logLik, confint, fitted, residuals, weights,
                predictions(data[2:4, ]), predictions(data[1, ]), broom::tidy, broom::glance,
                function(m) anova(update(m, . ~ 1), m), tolerance = tolerance)
    expect_same(pair, function(m) printed(summary(m, digits = 3)))
  }
  expect_equal(step(update(pairs[[1]]$ours, ~ . + I(Type == "")), trace = 0)$edf, 8)
  expect_error(rf_multinom(Sat ~ Infl, housing, decay = 1), "decay")
})

test_that("polr's methods give MASS's results", {
  polr <- MASS::polr
  for (method in c("logistic", "cloglog")) {
    pair <- both(polr(Sat ~ Infl + Cont, housing, Freq, method = method, Hess = TRUE,
                      control = list(reltol = 1e-14)))
    expect_same(pair, coef, vcov, deviance, AIC, BIC, nobs, fitted, function(m) coef(summary(m)),
                predictions(housing[2:4, ]), broom::tidy, broom::glance, quietly(confint),
                function(m) anova(update(m, . ~ 1), m), function(m) drop1(m, test = "Chisq"),
                function(m) add1(m, ~ . + Type), function(m) coef(step(m, ~ . + Type, trace = 0)),
                tolerance = tolerance)
  }
  expect_output(print(summary(pair$ours)), "Low\\|Medium")
})

test_that("a database scores each class", {
  for (package in c("dbplyr", "RSQLite")) skip_if_not_installed(package)
  lazy <- dbplyr::memdb_frame(!!!iris[c("Species", "Sepal.Width")])
  formula <- Species ~ Sepal.Width
  for (model in list(rf_multinom(formula, lazy), rf_polr(formula, iris))) {
    scored <- dplyr::collect(predict(model, lazy, "probs"))
    expect_close(as.matrix(scored[-(1:2)]), fitted(model), ignore_attr = TRUE)
    expect_equal(dplyr::pull(predict(model, lazy)), as.character(predict(model)))
  }
})
