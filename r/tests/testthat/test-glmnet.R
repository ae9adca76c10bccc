skip_without_engine()
skip_if_not_installed("glmnet")

folded <- transform(mtcars, fold = rep(1:4, 8))
x <- model.matrix(~ wt + hp + qsec + factor(gear), mtcars)[, -1]

test_that("a cross-validated path is cv.glmnet's", {
  lambda <- 0.8^(0:20)
  theirs <- glmnet::cv.glmnet(x, mtcars$carb, family = "poisson", alpha = 0.5, lambda = lambda,
                              weights = mtcars$cyl, foldid = folded$fold, grouped = TRUE,
                              thresh = 1e-16)
  for (data in list(folded, csv_of(folded))) {
    ours <- rf_glmnet(carb ~ wt + hp + qsec + factor(gear), data, poisson, cyl, alpha = 0.5,
                      lambda = lambda, foldid = fold)
    shared <- c("lambda", "cvm", "cvsd", "lambda.min", "lambda.1se")
    expect_close(unclass(ours)[shared], unclass(theirs)[shared], 1e-5)
    # Each version of glmnet has its own labels for the lambdas.
    expect_close(coef(ours)[, 1], coef(theirs)[, 1], 1e-5)
    s <- lambda[c(3, 9)]
    expected <- `colnames<-`(predict(theirs, x, s, type = "response"), c("s1", "s2"))
    expect_close(predict(ours, mtcars, s, "response"), expected, 1e-5)
  }
  expect_output(print(ours), "lambda_1se")
  rf_save(ours, path <- tempfile())
  expect_close(predict(rf_load(path), mtcars, "lambda.min"), predict(ours, mtcars, "lambda.min"))
})

test_that("a path without folds is glmnet's, and fits a lambda off it exactly", {
  shares <- c(0, 1, 1, 2, 2)
  ours <- rf_glmnet(mpg ~ wt + hp + qsec + factor(gear), mtcars, nfolds = 0,
                    penalty.factor = shares)
  theirs <- function(...) {
    glmnet::glmnet(x, mtcars$mpg, penalty.factor = shares, thresh = 1e-16, ...)
  }
  expect_close(unname(coef(ours)), unname(as.matrix(coef(theirs()))), 1e-5)
  expect_close(coef(ours, 0.123)[, 1], coef(theirs(lambda = 0.123))[, 1], 1e-5)
  expect_error(coef(ours, "lambda.min"), "no folds")
  pdf(NULL)
  on.exit(dev.off())
  expect_silent(plot(ours))
})

test_that("set.seed fixes the folds, which may also be a vector", {
  held_out <- function(seed, ...) {
    set.seed(seed)
    rf_glmnet(mpg ~ wt + hp, mtcars, nlambda = 5, ...)$cvm
  }
  expect_identical(held_out(1), held_out(1))
  expect_false(identical(held_out(1), held_out(2)))
  expect_close(rf_glmnet(mpg ~ wt + hp, mtcars, foldid = rep(1:4, 8))$cvm,
               rf_glmnet(mpg ~ . - fold, folded[c("mpg", "wt", "hp", "fold")], foldid = fold)$cvm)
})

test_that("the multinomial and Cox families are glmnet's", {
  skip_if_not_installed("survival")
  lambda <- c(0.2, 0.1, 0.05)
  x <- as.matrix(iris[1:2])
  theirs <- glmnet::glmnet(x, iris$Species, "multinomial", lambda = lambda, thresh = 1e-16)
  ours <- rf_glmnet(Species ~ ., iris[c(1, 2, 5)], "multinomial", lambda = lambda, nfolds = 0)
  expect_close(sapply(coef(ours, 0.1), c), sapply(coef(theirs, 0.1), as.vector), 1e-5)
  expect_close(predict(ours, iris, 0.1, "response"), predict(theirs, x, 0.1, type = "response"),
               1e-5, ignore_attr = TRUE)

  trial <- survival::ovarian
  x <- as.matrix(trial[c("age", "rx")])
  y <- survival::Surv(trial$futime, trial$fustat)
  theirs <- glmnet::glmnet(x, y, "cox", lambda = lambda, thresh = 1e-16)
  ours <- rf_glmnet(Surv(futime, fustat) ~ age + rx, trial, "cox", lambda = lambda, nfolds = 0)
  expect_close(coef(ours, 0.1)[, 1], coef(theirs, 0.1)[, 1], 1e-5)
  expect_close(c(predict(ours, trial, 0.1)), c(predict(theirs, x, 0.1)), 1e-5)
})
