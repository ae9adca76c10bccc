# Writes data/panel.csv and effects.json: R's fits with dummies, for models with absorbed effects.
# Run it in this folder.
suppressPackageStartupMessages({library(splines); library(jsonlite); library(sandwich)})

set.seed(14)
workers <- 50
panel <- data.frame(worker = rep(seq_len(workers), each = 8), year = rep(2011:2018, workers))
panel <- panel[runif(nrow(panel)) < 0.85 & (panel$worker > 2 | panel$year == 2013), ]
n <- nrow(panel)
# Firms 1 to 6 and 7 to 10 share no worker, so the graph has two components.
home <- ifelse(panel$worker <= 30, panel$worker %% 6, 6 + panel$worker %% 4) + 1
other <- ifelse(panel$worker <= 30, sample(6, n, TRUE), 6 + sample(4, n, TRUE))
firm <- ifelse(runif(n) < 0.35, other, home)
panel$firm <- sprintf("f%02d", firm)
panel$industry <- c("mills", "shops", "ships")[firm %% 3 + 1]
panel$born <- 1970 + panel$worker %% 7
panel$age <- panel$year - panel$born
panel$shift <- sample(c("day", "late", "night"), n, TRUE)
panel$x <- round(rnorm(n) + firm / 10, 3)
panel$z <- round(runif(n), 3)
panel$w <- round(runif(n, 0.5, 2), 2)
panel$years <- round(runif(n, 0.3, 1), 2)
eta <- 0.4 * panel$x - 0.5 * panel$z + rnorm(workers, sd = 0.5)[panel$worker] + firm / 20
panel$wage <- round(20 + 2 * eta + rnorm(n), 3)
panel$count <- rpois(n, panel$years * exp(eta)) * (panel$worker %% 13 != 0)
panel$spread <- rnbinom(n, size = 2, mu = 4 * exp(eta)) * (panel$worker %% 17 != 0)
panel$quit <- ifelse(firm == 3, 1, rbinom(n, 1, plogis(eta - 0.5)))
panel$won <- rbinom(n, 9, plogis(eta - 0.5)) * (panel$worker != 9)
panel$lost <- 9 - panel$won
panel$z[c(20, 100)] <- NA
write.csv(panel, "data/panel.csv", row.names = FALSE, quote = FALSE, na = "")

case <- function(left, effects, family = "lm", ...) list(left = left, effects = effects, family = family, ...)
two <- c("worker", "firm")
cases <- list(
  case("wage ~ x + z", "worker"),
  case("wage ~ x + z", two),
  case("wage ~ 1", two),
  case("wage ~ 0 + x", two),
  case("wage ~ x * shift + ns(z, 3)", c("firm", "worker"), weights = "w"),
  case("wage ~ x + C(factor(shift), sum)", two, subset = "year > 2012"),
  case("wage ~ x + born + industry + z + I(x - 2 * z)", two),
  case("wage ~ x + offset(z)", c("worker", "firm", "year"), "gaussian", weights = "w"),
  case("wage ~ x", c("industry", "firm", "worker")),
  case("wage ~ x", c("age", "year", "born")),
  case("wage ~ x", c("worker", "interaction(industry, year)", "firm", "age")),
  case("wage ~ x + z", two, "gaussian", link = "log"),
  case("wage ~ x + z", two, "Gamma"),
  case("wage ~ x + z", two, "Gamma", link = "log", weights = "w"),
  case("wage ~ x + z", "worker", "inverse.gaussian"),
  case("wage ~ x + z", two, "quasipoisson", link = "sqrt"),
  case("count ~ x + z + offset(log(years))", two, "poisson"),
  case("count ~ 1 + offset(log(years))", "worker", "poisson"),
  case("count ~ x + shift + born", c("worker", "firm", "year"), "quasipoisson", weights = "w"),
  case("spread ~ x + z", two, "negative.binomial"),
  case("quit ~ x + z", two, "binomial"),
  case("quit ~ x", c("firm", "year"), "binomial", link = "cloglog"),
  case("cbind(won, lost) ~ x + z", two, "binomial", link = "probit"),
  case("cbind(won, lost) ~ x + z", two, "quasibinomial", link = "cauchit")
)

# The rows that are complete, in the subset, and in no group whose responses all lie at an edge.
kept_rows <- function(case) {
  frame <- model.frame(as.formula(case$left), panel, na.action = na.pass)
  kept <- complete.cases(frame) & (if (is.null(case$subset)) TRUE else eval(str2lang(case$subset), panel))
  y <- model.response(frame)
  if (is.matrix(y)) y <- y[, 1] / rowSums(y)
  edges <- if (case$family %in% c("binomial", "quasibinomial")) 0:1 else 0
  repeat {
    before <- kept
    for (effect in case$effects) for (edge in edges) {
      kept <- kept & ave(before & y != edge, eval(str2lang(effect), panel), FUN = any)
    }
    if (all(kept == before)) return(kept)
  }
}

answer <- function(case) {
  kept <- kept_rows(case)
  frame <- model.frame(as.formula(case$left), panel, na.action = na.pass)
  slopes <- model.matrix(attr(frame, "terms"), frame)[kept, , drop = FALSE]
  slopes <- slopes[, colnames(slopes) != "(Intercept)", drop = FALSE]
  dummies <- lapply(case$effects, function(effect) {
    level <- factor(eval(str2lang(effect), panel)[kept])
    outer(level, levels(level), "==") + 0
  })
  has_intercept <- attr(attr(frame, "terms"), "intercept")
  # Aliased columns are taken out first, as glm's own tolerance for them falls with its epsilon.
  all <- cbind(1, do.call(cbind, dummies), slopes)
  if (!has_intercept) all <- all[, -1]
  independent <- with(qr(all), sort(pivot[seq_len(rank)]))
  at <- match(ncol(all) - ncol(slopes) + seq_len(ncol(slopes)), independent)
  data <- list(X = unname(all[, independent[independent > has_intercept]]))
  y <- model.response(frame)
  data$y <- if (is.matrix(y)) y[kept, ] else y[kept]
  arguments <- list(if (has_intercept) y ~ X else y ~ 0 + X, data = data)
  arguments$offset <- model.offset(frame)[kept]
  if (!is.null(case$weights)) arguments$weights <- panel[[case$weights]][kept]
  if (case$family == "lm") {
    fit <- do.call(lm, arguments)
  } else {
    arguments$control <- glm.control(epsilon = 1e-13, maxit = 200)
    fitter <- if (case$family == "negative.binomial") MASS::glm.nb else glm
    if (identical(fitter, glm)) arguments$family <- do.call(case$family, as.list(case$link))
    fit <- do.call(fitter, arguments)
    for (turn in 1:30) {
      arguments$init.theta <- fit$theta
      fit <- do.call(fitter, c(arguments, list(start = coef(fit))))
    }
  }
  errors <- function(covariance) I(unname(sqrt(diag(covariance))[at]))
  linear <- case$family == "lm"
  c(case, list(
    names = I(as.character(colnames(slopes))), coef = I(unname(coef(fit)[at])), se = errors(vcov(fit)),
    hc1 = errors(suppressWarnings(vcovHC(fit, "HC1"))),
    by_firm = errors(vcovCL(fit, panel$firm[kept], "HC1")),
    nobs = nobs(fit), df_residual = df.residual(fit), deviance = deviance(fit), aic = AIC(fit),
    dispersion = if (linear) sigma(fit)^2 else summary(fit)$dispersion,
    r_squared = if (linear) summary(fit)$r.squared else 1 - deviance(fit) / fit$null.deviance,
    theta = if (is.null(fit$theta)) NA else fit$theta,
    left_out = I(which(!kept) - 1), fitted = I(unname(head(fitted(fit), 25))),
    residuals = I(unname(tail(residuals(fit, "pearson"), 25)))
  ))
}

lines <- vapply(cases, function(case) toJSON(answer(case), auto_unbox = TRUE, digits = I(12), na = "null"), "")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "effects.json")
