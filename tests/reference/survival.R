# Writes survival.json and data/survival/*.csv. Run it in this folder: Rscript survival.R
# lung, heart, bladder and veteran are data sets of R's survival package, whose manual credits
# their sources. The others are simulated here.
library(survival)
library(jsonlite)

set.seed(1)
simulate <- function(n, digits) {
  d <- data.frame(
    x = round(rnorm(n), 3), z = round(runif(n, 40, 70)), flag = rbinom(n, 1, 0.4),
    arm = sample(c("a", "b", "c"), n, TRUE), site = sample(c(1, 2, 10), n, TRUE),
    id = sample(n / 4, n, TRUE), count = sample(3, n, TRUE), share = round(runif(n, 0.1, 2), 2),
    size = round(runif(n, 1, 3), 2), start = round(runif(n, 0, 1) * rbinom(n, 1, 0.7), digits)
  )
  wait <- rexp(n, exp(0.5 * d$x + 0.4 * (d$arm == "b") - 0.3 * d$flag))
  d$time <- round(wait, digits) + 10^-digits
  d$stop <- d$start + d$time # Sums that differ in their last bit are nearly tied.
  d$status <- rbinom(n, 1, 0.7)
  d$x[c(5, 17)] <- NA
  d$pair <- (seq_len(n) - 1) %/% 3
  d
}
tables <- list(
  lung = lung[c("inst", "time", "status", "age", "sex", "ph.ecog")], heart = heart,
  bladder = bladder, veteran = veteran, tied = simulate(120, 1), untied = simulate(80, 6)
)
dir.create("data/survival", showWarnings = FALSE)
for (name in names(tables)) {
  file <- sprintf("data/survival/%s.csv", name)
  table <- tables[[name]]
  if (!is.null(table$share)) table$stop <- sprintf("%.17g", table$stop)
  write.csv(table, file, row.names = FALSE, quote = FALSE)
  tables[[name]] <- read.csv(file)
}

case <- function(data, formula, ...) list(data = data, formula = formula, options = list(...))
cases <- list(
  case("lung", "Surv(time, status) ~ age + sex"),
  case("lung", "Surv(time, status) ~ age + ph.ecog + strata(inst)"),
  case("lung", "Surv(time, status == 2) ~ age + factor(ph.ecog) + cluster(inst)", ties = "breslow"),
  case("lung", "Surv(time) ~ age + I(age^2) + factor(sex) - 1", subset = "status == 2"),
  case("lung", "Surv(event = status, time = time, origin = 3) ~ age + sex + strata(sex)"),
  case("heart", "Surv(start, stop, event) ~ (age + surgery) * factor(transplant)"),
  case("heart", "Surv(start, stop, event) ~ age + year + strata(surgery)", cluster_by = "id"),
  case("bladder", "Surv(stop, event) ~ (rx + size + number) * strata(enum)", cluster_by = "id"),
  case("veteran", "Surv(time, status) ~ karno + ordered(celltype) + I(age + 2000)", robust = TRUE),
  case("veteran", "Surv(time, status) ~ karno + I(2 * karno) + age + C(factor(trt), sum)")
)
for (data in c("tied", "untied")) for (y in c("Surv(time, status)", "Surv(start, stop, status)")) {
  for (ties in if (data == "tied") c("efron", "breslow") else "efron") {
    add <- function(terms, ...) list(case(data, paste(y, "~", terms), ties = ties, ...))
    cases <- c(
      cases, add("x + z + flag * arm", weights = "count"),
      add("x + arm + strata(site) + strata(flag)", weights = "share"),
      add("x + z + offset(log(size))", weights = "share", cluster_by = "id")
    )
  }
}
cases <- c(cases, list(
  case("tied", "Surv(time, status) ~ x * strata(arm, site)"),
  case("tied", "Surv(time, status) ~ x + arm + strata(pair)"),
  case("tied", "Surv(time, status) ~ x + z:strata(arm) + strata(arm) + offset(size)"),
  case("tied", "Surv(time, status) ~ flag + arm", weights = "share / 1000", robust = FALSE),
  case("tied", "Surv(start, stop, status) ~ strata(arm)")
))

answer <- function(case) {
  data <- tables[[case$data]]
  options <- case$options
  for (name in intersect(names(options), c("subset", "weights", "cluster_by"))) {
    options[[name]] <- str2lang(options[[name]])
  }
  names(options) <- sub("cluster_by", "cluster", names(options))
  control <- coxph.control(eps = 1e-11, toler.chol = 1e-12, iter.max = 50)
  formula <- as.formula(case$formula)
  fit <- do.call(coxph, c(list(formula, quote(data), control = control, model = TRUE), options))
  rows <- as.integer(rownames(fit$model))
  some <- seq(1, length(rows), 5)
  base <- suppressWarnings(tryCatch(basehaz(fit), error = function(e) NULL))
  result <- list(
    names = I(as.character(names(coef(fit)))), coef = I(as.numeric(coef(fit))),
    loglik = rep_len(fit$loglik, 2), nobs = fit$nevent, n = fit$n,
    concordance = unname(fit$concordance[6:7]), rows = rows[some] - 1,
    martingale = unname(residuals(fit))[some],
    deviance = unname(residuals(fit, "deviance"))[some]
  )
  if (!is.null(base)) {
    kept <- seq(1, nrow(base), 5)
    result$baseline <- c(list(count = nrow(base)), as.list(base[kept, ]))
  }
  if (!length(coef(fit))) return(c(case, result))
  result$at_zero <- if (!is.null(base)) {
    tail(suppressWarnings(basehaz(fit, centered = FALSE))$hazard, 1)
  }
  times <- quantile(fit$y[, ncol(fit$y) - 1], c(0.1, 0.4), names = FALSE, type = 1) + 1e-7
  curves <- lapply(rows[1:2], function(row) {
    found <- tryCatch(survfit(fit, data[row, ]), error = function(e) NULL)
    if (!is.null(found) && max(found$time) > times[2]) {
      c(list(row = row - 1), summary(found, times = times)[c("surv", "lower", "upper")])
    }
  })
  c(case, result, list(
    vcov = fit$var, tests = c(fit$wald.test, fit$score), robust_score = c(fit$rscore),
    aic = AIC(fit), lp = unname(predict(fit))[some], times = times,
    curves = Filter(length, curves),
    # With weights, R's anova refits without them.
    anova = if (is.null(fit$naive.var) && is.null(fit$weights)) anova(fit)$loglik
  ))
}
lines <- sapply(lapply(cases, answer), toJSON, digits = I(10), auto_unbox = TRUE, null = "null", na = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "survival.json")
