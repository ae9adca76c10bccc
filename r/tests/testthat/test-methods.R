skip_without_engine()

air <- transform(airquality, Month = factor(Month), hot = Temp > 80)
pairs <- list(
  lm = both(lm(Ozone ~ Wind * hot + Month, air)),
  weighted = both(lm(log(Ozone) ~ 0 + Month + Wind, air, weights = Day, na.action = na.exclude)),
  poisson = both(glm(Ozone ~ Wind * hot + Month, poisson, air, offset = log(Temp))),
  gamma = both(glm(Ozone ~ Wind + Month, Gamma("log"), air, weights = Day)),
  binomial = both(glm(cbind(ncases, ncontrols) ~ tobgp + alcgp, binomial, esoph))
)
quietly <- function(f) function(m) suppressMessages(suppressWarnings(f(m)))

for (name in names(pairs)) {
  pair <- pairs[[name]]
  data <- if (name == "binomial") esoph else air
  new <- data[c(5, 48, 80), ]

  test_that(paste("the figures of", name, "are R's"), {
    expect_same(pair, coef, vcov, logLik, AIC, BIC, nobs, deviance, formula, extractAIC, sigma)
    expect_same(pair, weights, printed, printed_summary)
    expect_same(pair, function(m) summary(m)[c("coefficients", "df", "cov.unscaled", "aliased")])
    expect_same(pair, function(m) list(m$fitted, m$resid, m$coef, m[["rank"]], m$contrasts))
    # R interpolates the profile between a few points.
    expect_same(pair, quietly(function(m) confint(m, level = 0.9)), tolerance = 1e-3)
    expect_same(pair, quietly(function(m) confint(m, 2)), tolerance = 1e-3)
  })

  test_that(paste("the predictions and diagnostics of", name, "are R's"), {
    expect_same(pair, function(m) predict(m, new), function(m) predict(m, new, se.fit = TRUE))
    expect_same(pair, function(m) predict(m, new, type = "response", se.fit = TRUE))
    expect_same(pair, function(m) predict(m, new, type = "terms"))
    for (type in c("deviance", "pearson", "working", "response")) {
      expect_same(pair, function(m) residuals(m, type))
    }
    # R loses the names of excluded rows in Cook's distance.
    expect_same(pair, hatvalues, function(m) unname(cooks.distance(m)), rstudent, dfbetas)
    expect_same(pair, rstandard, function(m) Filter(length, influence(m, do.coef = FALSE)))
    expect_same(pair, model.matrix)
    pdf(NULL)
    on.exit(dev.off())
    expect_silent(plot(pair$ours))
  })

  test_that(paste("the tests of terms in", name, "are R's"), {
    for (test in c("Chisq", "F")) {
      if (inherits(pair$ours, "glm")) expect_same(pair, quietly(function(m) anova(m, test = test)))
      expect_same(pair, quietly(function(m) drop1(m, test = test)))
      expect_same(pair, quietly(function(m) drop1(m, ~., test = test, k = 4)))
      expect_same(pair, quietly(function(m) add1(m, ~ .^2, test = test)))
      expect_same(pair, quietly(function(m) anova(update(m, . ~ 1), m, test = test)))
    }
    expect_same(pair, anova, drop1, quietly(function(m) printed(drop1(m, test = "Chisq"))))
  })

  test_that(paste("broom, sandwich and lmtest take", name), {
    for (package in c("broom", "sandwich", "lmtest")) skip_if_not_installed(package)
    expect_same(pair, broom::tidy, broom::glance, sandwich::vcovHC, sandwich::vcovCL)
    expect_same(pair, function(m) broom::augment(m, newdata = new), sandwich::estfun)
    if (name != "weighted") expect_same(pair, broom::augment)
    for (type in c("HC1", "HC4")) expect_same(pair, function(m) sandwich::vcovHC(m, type))
    expect_same(pair, function(m) lmtest::coeftest(m, sandwich::vcovHC)[, ])
    by <- if (name == "binomial") ~agegp else ~ Day + Temp
    expect_same(pair, function(m) sandwich::vcovCL(m, by))
    expect_same(pair, function(m) sandwich::vcovCL(m, data[all.vars(by)]))
    expect_same(pair, function(m) sandwich::vcovCL(m, by, cadjust = FALSE))
  })
}

test_that("clusters may be columns of a file", {
  skip_if_not_installed("sandwich")
  pair <- list(ours = rf_lm(Ozone ~ Wind, csv_of(air)), theirs = lm(Ozone ~ Wind, air))
  for (by in c(~Day, ~ Day + Month)) expect_same(pair, function(m) sandwich::vcovCL(m, by))
  expect_same(pair, function(m) sandwich::vcovCL(m, ~Day, "HC2"))
})

test_that("lm gives intervals and R squared", {
  for (pair in pairs[c("lm", "weighted")]) {
    expect_same(pair, function(m) summary(m)[c("r.squared", "adj.r.squared", "fstatistic")])
    for (kind in c("confidence", "prediction")) {
      expect_same(pair, quietly(function(m) predict(m, air[1:9, ], interval = kind)))
    }
  }
})

test_that("aliased columns are NA", {
  pair <- expect_same_fit(lm(mpg ~ wt + I(2 * wt) + hp, mtcars))
  expect_same(pair, confint, anova, drop1, printed_summary)
})

test_that("step takes R's path", {
  for (data in list(mtcars, csv_of(mtcars))) {
    start <- list(ours = rf_lm(mpg ~ drat + gear, data), theirs = lm(mpg ~ drat + gear, mtcars))
    ends <- lapply(start, function(m) step(m, ~ (wt + qsec + drat + gear)^2, trace = 0))
    expect_same(ends, coef, function(m) m$anova)
    expect_s3_class(ends$ours, "rf_lm")
  }
})

test_that("effects after a bar are absorbed", {
  pair <- list(ours = rf_lm(weight ~ Time | Chick, ChickWeight),
               theirs = lm(weight ~ Time + factor(Chick, ordered = FALSE), ChickWeight))
  expect_same(pair, function(m) coef(summary(m))["Time", ], fitted, AIC)
  expect_equal(deparse(formula(update(pair$ours, ~ . + I(Time^2)))),
               "weight ~ Time + I(Time^2) | Chick")
  expect_error(model.matrix(pair$ours), "absorbed")
})

test_that("R's own methods pad a glm's excluded rows once", {
  pair <- both(glm(Ozone ~ Wind + Temp, poisson, airquality, na.action = na.exclude))
  expect_same(pair, function(m) predict(m, type = "terms"), function(m) residuals(m, "partial"))
  expect_same(pair, function(m) predict(m, dispersion = 2, se.fit = TRUE))
})

test_that("MASS adds terms, and effects have R's names", {
  skip_if_not_installed("MASS")
  pair <- both(glm(breaks ~ wool + tension, poisson, warpbreaks))
  expect_same(pair, function(m) coef(MASS::stepAIC(m, ~ .^2, trace = 0)))
  expect_same(both(lm(mpg ~ wt + hp, mtcars)), effects)
  expect_error(rf_lm(terms(mpg ~ wt:hp + qsec, keep.order = TRUE), mtcars), "keep.order")
})

test_that("the rows of a level or a cell without weight have R's values", {
  for (package in c("broom", "sandwich")) skip_if_not_installed(package)
  cars <- transform(mtcars, cyl = factor(cyl), w = gear * (cyl != 6), n = cyl != 8 | am == 0)
  cars$wt[3] <- NA
  for (pair in list(both(lm(mpg ~ cyl + wt, cars, weights = w)),
                    both(glm(carb ~ wt + cyl, poisson, cars, weights = w)),
                    both(glm(cbind(carb, gear) * n ~ cyl * am, binomial, cars)))) {
    expect_same(pair, fitted, residuals, predict, weights, na.action, logLik, hatvalues, rstandard)
    expect_same(pair, sandwich::sandwich, function(m) predict(m, type = "terms"))
    # broom fails on R's own glm if any weight is zero.
    if (!inherits(pair$ours, "glm")) expect_same(pair, broom::augment)
    expect_same(pair, function(m) anova(update(m, . ~ . - cyl:am - cyl), m))
  }
  pair <- list(ours = rf_lm(mpg ~ wt | cyl, cars, weights = w),
               theirs = lm(mpg ~ wt + cyl, cars, weights = w))
  expect_same(pair, fitted, predict)
  for (fit in c(rf_multinom, rf_polr)) {
    model <- fit(factor(seq_len(32) %% 3) ~ cyl, cars, weights = w)
    expect_equal(rowSums(fitted(model)), setNames(rep(1, 32), rownames(cars)))
  }
})

test_that("a fit with an eliminated term has intervals, robust errors and diagnostics", {
  for (package in c("broom", "lmtest", "sandwich")) skip_if_not_installed(package)
  # The solvers' least memory would hold any model that R fits quickly.
  memory <- reticulate::import("relfit.regression.solvers.memory")
  least <- memory$MIN_SOLVER_BYTES
  on.exit(memory$MIN_SOLVER_BYTES <- least)
  memory$MIN_SOLVER_BYTES <- 1L
  set.seed(1)
  d <- data.frame(z = gl(120, 3), x = rnorm(360), k = sample(9, 360, TRUE), y = rpois(360, 9))
  wide <- list(
    list(ours = rf_lm(y ~ z + x, d, memory_limit = "200KB"), theirs = lm(y ~ z + x, d)),
    list(ours = rf_glm(y ~ z + x, poisson, d, memory_limit = "200KB"),
         theirs = glm(y ~ z + x, poisson, d, epsilon = 1e-14))
  )
  for (pair in wide) {
    expect_error(vcov(pair$ours), "In R, .* rf_robust")
    for (f in c(sandwich::vcovHC, sandwich::sandwich, dfbeta)) expect_error(f(pair$ours), "dense")
    expect_same(pair, function(m) coef(summary(m)), rstandard, rstudent, broom::augment)
    for (cluster in c(list(NULL), ~k)) {
      covariance <- sandwich::vcovCL(pair$theirs, cluster, "HC1")
      expected <- cbind(lmtest::coeftest(pair$theirs, covariance),
                        lmtest::coefci(pair$theirs, level = 0.9, vcov. = covariance))
      table <- rf_robust(pair$ours, cluster = cluster, level = 0.9)
      expect_close(unname(as.matrix(table[-1])), unname(expected))
      expect_equal(table$term, rownames(expected))
    }
  }
  wald <- confint.default(pair$theirs)
  expect_close(confint(pair$ours, "x", method = "wald"), wald["x", , drop = FALSE])
  expect_warning(table <- broom::tidy(pair$ours, conf.int = TRUE), "Wald")
  expect_close(table$conf.low, unname(wald[, 1]))
  expect_error(confint(pair$ours, method = "profile"), "dense")
})
