skip_without_engine()

test_that("errors and warnings are R's conditions", {
  error <- expect_error(rf_lm(mpg ~ wtt, csv_of(mtcars)), "Did you mean 'wt'")
  expect_s3_class(error, "relfit_formula_error")
  expect_error(rf_lm(mpg ~ wtt, mtcars), "wtt")
  expect_error(rf_glm(mpg ~ wt, binomial, mtcars), "^the binomial family needs")
  expect_error(rf_glm(am ~ wt, binomial, mtcars, wieghts = 1), "wieghts")
  expect_error(rf_lm(mpg ~ wt + I(2 * wt), mtcars, singular.ok = FALSE), "singular")
  expect_warning(rf_glm(I(wt > 3) ~ wt, binomial, mtcars), "separation", class = "relfit_warning")
})

test_that("advice comes in R's words, and works", {
  path <- csv_of(data.frame(x = c(1:30, "#N/A"), y = 1:31 %% 7))
  writeLines(gsub('"', "", readLines(path)), path)
  error <- expect_error(rf_lm(y ~ x, path), 'rf_read(path, types = c("x" = "text"))', fixed = TRUE)
  advice <- sub(".*In R, that is (.*?) or .*", "\\1", conditionMessage(error))
  expect_equal(nobs(rf_lm(y ~ x, eval(str2lang(advice)))), 30)
  expect_error(rf_robust(rf_lm(mpg ~ factor(carb), mtcars), "HC3"), 'type = "HC1"')
  expect_warning(rf_glm(I(wt > 3) ~ wt, binomial, mtcars), "rf_glmnet")
  model <- rf_glm(carb ~ wt, poisson, csv_of(mtcars), subset = am == 1)
  expect_error(rf_lift(model, mtcars), "in_subset = TRUE")
  expect_close(rf_lift(model, mtcars, in_subset = TRUE), rf_lift(model))
})

test_that("without an engine, the first call says how to get one", {
  for (python in c("", "/no/python")) {
    env <- paste0(c("RETICULATE_PYTHON=", "R_USER_DATA_DIR="), c(python, tempfile()))
    expect_match(in_new_r(rf_lm(dist ~ speed, cars), env), "Rscript r/install.R", all = FALSE)
  }
})

test_that("a model survives saveRDS, with its methods", {
  k <- 2
  models <- list(rf_glm(carb ~ poly(wt, k) + cosh(am), poisson, mtcars),
                 rf_lm(mpg ~ poly(wt, k) + factor(cyl), csv_of(mtcars), threads = 1))
  use <- function(m) list(predict(m, mtcars), vcov(m), residuals(m), drop1(m), summary(m)$df)
  saveRDS(list(models, use), path <- tempfile())
  in_new_r(saveRDS(do.call(lapply, readRDS(.(path))), .(path)))
  expect_close(readRDS(path), lapply(models, use))
})

test_that("a saved model loads in R and in Python", {
  model <- rf_glm(cbind(ncases, ncontrols) ~ agegp + tobgp, binomial, esoph)
  rf_save(model, path <- tempfile())
  python <- reticulate::import("relfit")$load(path)
  expect_close(unlist(python$coef), coef(model))
  python$save(path)
  expect_same(list(ours = rf_load(path), theirs = model), coef, vcov, AIC, function(m) {
    list(predict(m, esoph, "response"), coef(summary(m)), deparse(formula(m)), family(m)$link)
  })
  expect_output(print(summary(rf_load(path))), "agegp.L")
  expect_error(fitted(rf_load(path)), "does not hold its training data")
})

test_that("a long call shows progress, and can be interrupted", {
  skip_on_os("windows")
  log <- tempfile()
  output <- in_new_r({
    set.seed(1)
    d <- as.data.frame(matrix(rnorm(3e5), ncol = 30))
    system(sprintf(
      "(until grep -q 'Fitting the path: [0-9]*%%' %s; do kill -0 %d || exit; sleep 0.2; done
       kill -INT %2$d) &", .(log), Sys.getpid()
    ))
    tryCatch(
      rf_glmnet(I(V1 > 0) ~ .^2, d, "binomial", lambda = 0.9^(1:9000 / 70), nfolds = 20),
      interrupt = function(i) cat("interrupted\n")
    )
    cat("afterwards", nobs(rf_lm(V1 ~ V2, d)), "\n")
  }, errors = log)
  expect_equal(output, c("interrupted", "afterwards 10000 "), info = readLines(log))
})

test_that("a fit runs on a cluster", {
  skip_if(is.null(reticulate::import("importlib.util")$find_spec("ray")), "the engine has no Ray")
  workers <- rf_cluster(2)
  on.exit(close(workers))
  for (data in list(mtcars, csv_of(mtcars))) {
    expect_close(coef(rf_glm(am ~ wt, binomial, data, cluster = workers)),
                 coef(glm(am ~ wt, binomial, mtcars)))
  }
})
