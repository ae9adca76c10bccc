skip_without_engine()
for (package in c("survival", "broom")) skip_if_not_installed(package)
library(survival)

test_that("coxph's methods give survival's results", {
  pairs <- list(
    both(coxph(Surv(time, status) ~ age + factor(ph.ecog), lung, na.action = na.exclude)),
    both(coxph(Surv(time, status) ~ age + wt.loss + strata(sex) + cluster(inst), lung)),
    both(coxph(Surv(start, stop, event) ~ age * transplant, heart, id %% 3 + 1, ties = "breslow"))
  )
  for (pair in pairs) {
    new <- eval(pair$ours$call$data)[2:4, ]
    expect_same(pair, coef, vcov, logLik, AIC, BIC, nobs, deviance, confint, fitted, residuals,
                printed, printed_summary, broom::tidy, broom::glance, predict,
                function(m) predict(m, new, "risk"), function(m) predict(m, new, se.fit = TRUE),
                function(m) residuals(m, "dfbeta"), function(m) cox.zph(m)$table,
                function(m) unclass(survfit(m, new))[c("time", "surv", "upper")])
  }
  # R's own anova would refit without the weights.
  expect_same(both(coxph(Surv(time, status) ~ age + sex + strata(ph.ecog), lung)), anova)
  expect_same(pairs[[3]], function(m) anova(update(m, . ~ age), m),
              function(m) drop1(m, test = "Chisq"), function(m) coef(step(m, trace = 0)))
  expect_same(pairs[[2]], function(m) vcov(update(m, . ~ . - age)))
})

test_that("the response and the clusters may be given in R's other ways", {
  y <- Surv(bladder$stop, bladder$event)
  expect_same(both(coxph(y ~ rx + cosh(size / 5), bladder, id = id)), coef, vcov)
  pair <- both(coxph(Surv(stop, event) ~ rx, bladder, cluster = id))
  pair$ours <- rf_coxph(Surv(stop, event) ~ rx, csv_of(bladder), cluster = id)
  expect_same(pair, coef, vcov, printed_summary)
})

test_that("what relfit lacks is refused by name", {
  expect_error(rf_coxph(Surv(time, status) ~ pspline(age), lung), "pspline")
  expect_error(rf_coxph(Surv(time, status) ~ age + frailty(inst), lung), "frailty")
  expect_error(rf_coxph(Surv(time, status) ~ age, lung, ties = "exact"), "exact")
  expect_error(rf_coxph(Surv(time, factor(ph.ecog)) ~ age, lung), "mright")
})

test_that("a model's methods come back with it from readRDS", {
  saveRDS(model <- rf_coxph(Surv(time, status) ~ age, lung), path <- tempfile())
  output <- in_new_r({
    detach("package:relfit", unload = TRUE)
    print(summary(readRDS(.(path))), signif.stars = FALSE)
  })
  expect_equal(output, capture.output(print(summary(model), signif.stars = FALSE)))
})
