# Makes data/*.csv and cases.json. Run `Rscript generate.R` in this folder.
# Needs Debian's r-cran-{glmnet,jsonlite,mass,sandwich,statmod}.
source("answers.R")
set.seed(20261225)

n <- 400
d <- data.frame(
  region = sample(c("east", "north", "south", "west"), n, TRUE, c(4, 3, 2, 1)),
  cover = sample(c("basic", "full"), n, TRUE), urban = runif(n) < 0.4,
  age = sample(18:80, n, TRUE), value = round(exp(rnorm(n, 2.5, 0.5)), 2),
  year = sample(1995:2024, n, TRUE), exposure = round(runif(n, 0.2, 2), 2),
  x = round(rnorm(n), 3), w = sample(1:4, n, TRUE), w0 = sample(0:3, n, TRUE),
  agent = sprintf("agent %02d", sample(25, n, TRUE)), fold = sample(5, n, TRUE),
  trials = sample(0:12, n, TRUE), one = 1
)
eta <- with(d, 0.3 * x - 0.012 * (age - 50) + 0.4 * urban + 0.3 * (region == "north"))
d <- within(d, {
  z <- round(x + rnorm(n, 0, 0.3), 3)
  gap <- replace(round(rnorm(n), 3), c(3, sample(n, 30)), NA)
  months <- 12 * age
  score <- round(10 + 3 * eta + rnorm(n), 3)
  trend <- round(1e-3 * (year - 2010)^3 + 0.1 * year + rnorm(n), 3)
  lapsed <- rbinom(n, 1, plogis(2 * eta))
  status <- ifelse(lapsed == 1, "lapsed", "active")
  rare <- rbinom(n, 1, 0.15 * exp(eta / 2))
  wins <- rbinom(n, trials, plogis(eta))
  share <- ifelse(trials > 0, wins / trials, 0)
  claims <- rpois(n, 2 * exposure * exp(eta))
  visits <- rpois(n, 8 + 3 * eta)
  spread <- rnbinom(n, mu = 3 * exposure * exp(eta), size = 1.5)
  cost <- round(rgamma(n, 8, 8 / exp(3 + eta / 2)), 2)
  loss <- round(rgamma(n, 2 * rpois(n, exp(eta - 0.5)), 0.1), 2)
})
dir.create("data", showWarnings = FALSE)
write.csv(d, "data/policies.csv", row.names = FALSE)
wide <- as.data.frame(round(matrix(rnorm(30 * 45), 30) + rnorm(30), 2))
wide <- cbind(y = round(wide$V1 - 2 * wide$V2 + rnorm(30), 2), wide, fold = rep(1:15, 2))
write.csv(wide, "data/wide.csv", row.names = FALSE)

cases <- list()
add <- function(kind, id, formula, family = "gaussian", ..., data = "policies.csv") {
  case <- list(id = paste0(kind, "-", id), kind = kind, data = data, formula = formula,
               family = family, ...)
  cases[[length(cases) + 1]] <<- answered(case, ".")
}

add("matrix", "crossed", "score ~ region * age + cover:urban + gap")
add("matrix", "bases", "score ~ 0 + poly(age, 2):cover + ns(value, 3) + cut(x, c(-9, 0, 9))")

add("glm", "gaussian", "score ~ region * age + urban + gap")
add("glm", "mean-only", "score ~ 1")
add("glm", "no-intercept", "score ~ 0 + region + x + offset(z)", weights = "w")
add("glm", "zero-weights", "score ~ x + cover", weights = "w0")
add("glm", "splines", "log(cost) ~ bs(age, df = 5) + poly(x, 2) * cover + scale(value)")
add("glm", "aliased-numbers", "score ~ age + one + months + x")
add("glm", "aliased-cells", "claims ~ region:cover + x", "poisson")
add("glm", "cubic-year", "trend ~ year + I(year^2) + I(year^3)")
add("glm", "cubic-year-by-level", "trend ~ 0 + cover + cover:(year + I(year^2) + I(year^3))")
add("glm", "cubic-year-logit", "lapsed ~ year + I(year^2) + I(year^3) + x", "binomial")
for (link in c("log", "inverse")) add("glm", paste0("gaussian-", link), "cost ~ x + urban", link = link)
for (link in c("logit", "probit", "cloglog", "cauchit")) {
  add("glm", link, "lapsed ~ x + region + age", "binomial", link = link)
}
add("glm", "binomial-log", "rare ~ urban + cover", "binomial", link = "log")
add("glm", "factor-response", "status ~ x + urban", "binomial", weights = "w")
add("glm", "logical-response", "urban ~ score + offset(x / 4)", "binomial")
add("glm", "cbind", "cbind(wins, trials - wins) ~ x + region", "binomial")
add("glm", "cbind-weighted", "cbind(wins, trials - wins) ~ x", "binomial", weights = "w")
add("glm", "share", "share ~ x + region", "binomial", weights = "trials")
add("glm", "fractional-weights", "lapsed ~ x", "binomial", weights = "value", warns = ".*whole")
add("glm", "quasibinomial", "share ~ x * urban", "quasibinomial", weights = "trials")
add("glm", "poisson", "claims ~ region * age + offset(log(exposure))", "poisson")
add("glm", "poisson-rate", "I(claims / exposure) ~ x", "poisson", weights = "exposure",
    warns = ".*whole")
for (link in c("identity", "sqrt")) {
  add("glm", paste0("poisson-", link), "visits ~ x + urban", "poisson", link = link)
}
add("glm", "quasipoisson", "spread ~ x + cover + offset(log(exposure))", "quasipoisson")
for (link in c("inverse", "log", "identity")) {
  add("glm", paste0("gamma-", link), "cost ~ x + region", "Gamma", link = link, weights = "w")
}
add("glm", "inverse-gaussian", "cost ~ x + urban", "inverse.gaussian")
add("glm", "inverse-gaussian-log", "cost ~ x", "inverse.gaussian", link = "log", weights = "w")
add("glm", "tweedie", "loss ~ x + region", "tweedie", power = 1.5, weights = "exposure")
add("glm", "tweedie-3", "cost ~ x + offset(log(exposure) / 9)", "tweedie", power = 3)
add("glm", "nb", "spread ~ x + region + offset(log(exposure))", "negative.binomial")
add("glm", "nb-weighted", "spread ~ x + urban", "negative.binomial", weights = "w")
add("glm", "nb-given", "spread ~ x + urban", "negative.binomial", theta = 2)

rhs <- "x + z + age + value + urban + region"
on <- function(y, more = "") paste(y, "~", rhs, more)
exposed <- "+ offset(log(exposure))"
factors <- c(0, 1, 2, 1, 1, 0.5, 0.5, 0.5)
add("glmnet", "ridge", on("score"), alpha = 0, lambda = 0.3)
add("glmnet", "lasso", on("score", "+ gap + one"), alpha = 1, lambda = 0.05)
add("glmnet", "raw", on("score"), alpha = 0.4, lambda = 0.1, standardize = FALSE)
add("glmnet", "offset", on("score", "+ offset(3 * gap)"), alpha = 0.3, lambda = 0.2, weights = "w0")
add("glmnet", "no-intercept", on("score", "+ one - 1"), alpha = 0.5, lambda = 0.1)
add("glmnet", "factors", on("score"), alpha = 0.7, lambda = 0.1, penalty_factor = factors)
add("glmnet", "off-centre", "trend ~ I(year + 1e6) + x + z", alpha = 0.5, lambda = 0.05)
add("glmnet", "wide", "y ~ . - fold", alpha = 0.9, lambda = 0.1, data = "wide.csv")
add("glmnet", "binomial", on("status"), "binomial", alpha = 1, lambda = 0.02, weights = "w")
add("glmnet", "cbind", on("cbind(wins + 1, trials - wins)"), "binomial", alpha = 0.5, lambda = 0.01)
add("glmnet", "binomial-no-intercept", on("lapsed", "- 1"), "binomial", alpha = 0.2, lambda = 0.03)
add("glmnet", "poisson", on("claims", exposed), "poisson", alpha = 0.6, lambda = 0.05,
    penalty_factor = factors)
add("glmnet", "gamma", on("cost"), "Gamma", link = "log", alpha = 0.5, lambda = 0.02)
add("glmnet", "probit", on("lapsed"), "binomial", link = "probit", alpha = 0.5, lambda = 0.03)

add("path", "lasso", on("score"), alpha = 1, folds = "fold")
add("path", "ridge", on("score"), alpha = 0, folds = "fold", weights = "w")
add("path", "factors", on("score"), alpha = 0.5, folds = "fold", penalty_factor = factors,
    standardize = FALSE)
add("path", "no-intercept", on("score", "- 1"), alpha = 0.5, folds = "fold")
add("path", "wide", "y ~ . - fold", alpha = 1, folds = "fold", data = "wide.csv")
add("path", "binomial", on("lapsed"), "binomial", alpha = 1, folds = "fold")
add("path", "binomial-given", on("lapsed"), "binomial", alpha = 0.3, folds = "fold",
    lambdas = c(0.3, 0.1, 0.03, 0.01, 0.001), weights = "w")
add("path", "poisson", on("claims", exposed), "poisson", alpha = 1, folds = "fold")

after <- function(id, y, family, more = "", ...) {
  add("after", id, paste(y, "~ x + region * urban", more), family,
      smaller = paste(y, "~ x", more), cluster_by = "agent", ...)
}
after("gaussian", "score", "gaussian", "+ gap", weights = "w")
after("probit", "lapsed", "binomial", link = "probit")
after("poisson", "claims", "poisson", exposed)
after("quasipoisson", "spread", "quasipoisson", exposed)
after("gamma", "cost", "Gamma", link = "log")
after("tweedie", "loss", "tweedie", power = 1.5)
after("nb", "spread", "negative.binomial", exposed)

own <- cbind(c(1, -1, 0, 0), c(0, 0, 1, -1), c(1, 1, -1, -1))
add("glm", "subset", "cost ~ ns(age, 3) + scale(x) + region", "Gamma", subset = "gap < 1 | urban",
    weights = "1 / (w + x^2)")
add("glm", "subset-of-rows", "score ~ x + cover", subset = "-c(7, 50:120)")
add("glm", "ordered", "claims ~ ordered(w) * region + x", "poisson")
add("glm", "C", "lapsed ~ C(region, sum) * x + C(factor(w), helmert):cover", "binomial")
add("glm", "contrasts", "score ~ region * cover * x + urban", weights = "w0",
    contrasts = list(region = "contr.poly", cover = "contr.SAS", urban = "contr.sum"))
add("glm", "own-contrasts", "score ~ region * age", contrasts = list(region = own))
add("glm", "aliased-contrasts", "score ~ C(region, sum) + I(region == 'west') + x")
add("glm", "unclass", "score ~ unclass(region) + interaction(cover, urban)")
add("glm", "start", "rare ~ urban + x", "binomial", link = "log", start = c(-2, 0, 0))
quasi_case <- function(id, y, link, variance, ...) {
  add("glm", paste0("quasi-", id), paste(y, "~ x + urban"), "quasi", link = link,
      variance = variance, ...)
}
quasi_case("constant", "cost", "log", "constant")
quasi_case("share", "share", "probit", "mu(1-mu)")
quasi_case("mu", "spread", "log", "mu")
quasi_case("square", "cost", "sqrt", "mu^2")
quasi_case("square-with-zeros", "loss", "log", "mu^2", start = c(2, 0, 0))
quasi_case("cube", "cost", "inverse", "mu^3")
add("glmnet", "contrasts", on("claims"), "poisson", alpha = 0.5, lambda = 0.03, subset = "age > 30",
    contrasts = list(region = "contr.helmert"))
add("path", "contrasts", on("score"), alpha = 1, folds = "fold", subset = "cover == 'full'",
    weights = "sqrt(w)", contrasts = list(region = "contr.sum"))
after("subset", "claims", "poisson", "+ ordered(w)", subset = "year != 2001 | x < 9 & age > 25",
      weights = "w / 2")

write_cases(cases, ".")
