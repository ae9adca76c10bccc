# Writes inference.json: R's answers for inference and for building models. Run it in this folder.
# It copies four of R's data sets: swiss (Mosteller and Tukey 1977), and from MASS birthwt (Hosmer
# and Lemeshow 1989), Insurance (Baxter, Coutts and Ross 1980) and quine (Aitkin 1978).
suppressPackageStartupMessages(for (name in c("splines", "jsonlite", "sandwich", "MASS", "car")) {
  library(name, character.only = TRUE)
})
set.seed(4)
as_text <- function(d) data.frame(lapply(d, function(x) if (is.factor(x)) as.character(x) else x))
insurance <- Insurance
insurance[2:3] <- lapply(insurance[2:3], function(x) letters[x])
copied <- lapply(list(swiss = swiss, birthwt = birthwt, insurance = insurance, quine = quine), as_text)
tables <- c(copied, list(policies = read.csv("data/policies.csv")))

case <- function(formula, family, upper, data = "policies", by = c("agent", "fold"), ...) {
  list(formula = formula, family = family, upper = upper, data = data, by = by, ...)
}
cases <- list(
  case("Fertility ~ .", "lm", "~ .^2", "swiss", c("Education", "Examination")),
  case("low ~ age + lwt + factor(race) + smoke + ht + ui", "binomial", "~ .^2 + I(age^2) + ftv",
       "birthwt", c("age", "lwt"), margins = c("age", "smoke")),
  case("Claims ~ factor(District) + Group + Age + offset(log(Holders))", "poisson", "~ .^2",
       "insurance", c("Holders", "Claims")),
  case("Days ~ Sex + Age + Eth * Lrn", "negative.binomial", "~ .^2", "quine", "Days"),
  case("score ~ x + z + age + months + region", "lm", "~ . + urban * region + ns(x, 3)", weights = "w"),
  case("score ~ value + cover", "lm", "~ urban * region * cover + poly(age, 2) * poly(x, 2) + value"),
  case("trend ~ year + I((year - 1950)^2) + z", "lm", "~ . + I((year - 1950)^3) + cover * z", subset = "age > 25"),
  case("score ~ I(x + gap / 9) + z + region", "gaussian", "~ . + age + gap:region", by = c("agent", "fold", "year")),
  case("cost ~ x + log(value) + cover", "Gamma", "~ .^2 + urban + age", link = "log", weights = "w",
       margins = c("value", "cover")),
  case("lapsed ~ ns(age, 3) + region * x + urban + I(x * value)", "binomial", "~ . + z", link = "cloglog",
       margins = c("age", "region", "x", "urban", "value")),
  case("cost ~ x + region", "Gamma", "~ . + urban * age"),
  case("cbind(wins, trials - wins) ~ z + value + region", "binomial", "~ . + x * urban + age",
       link = "probit", subset = "trials > 0"),
  case("claims ~ x + cover + offset(log(exposure))", "quasipoisson", "~ .^2 + region"),
  case("visits ~ I(age > 40) + value", "poisson", "~ . + x * region + urban:I(age > 40) + urban", link = "sqrt")
)
pool <- c("x", "z", "region", "cover", "urban", "ns(age, 2)", "log(value)", "C(factor(fold), sum)")
responses <- c(lm = "score", poisson = "claims", binomial = "lapsed", Gamma = "cost")
for (family in rep(names(responses), 2)) {
  chosen <- sample(pool, 6)
  formula <- paste(responses[[family]], "~", paste(chosen[1:3], collapse = " + "))
  upper <- paste0("~ (", paste(rev(chosen), collapse = " + "), ")^2")
  link <- if (family == "Gamma") list(link = "log")
  cases <- c(cases, list(do.call(case, c(list(formula, family, upper, by = c("agent", "year")), link))))
}

tight <- glm.control(epsilon = 1e-12, maxit = 200)
fit_case <- function(case) {
  call <- call("lm", formula = as.formula(case$formula, globalenv()), data = quote(d))
  for (name in intersect(c("weights", "subset"), names(case))) call[[name]] <- str2lang(case[[name]])
  if (case$family == "lm") return(eval(call, globalenv()))
  call$control <- quote(tight)
  call[[1]] <- if (case$family == "negative.binomial") quote(glm.nb) else quote(glm)
  if (case$family != "negative.binomial") call$family <- as.call(c(as.name(case$family), case$link))
  fit <- eval(call, globalenv())
  # R's covariance is from the iteration before the last, so it goes round again.
  for (turn in 1:20) {
    start <- replace(coef(fit), is.na(coef(fit)), 0)
    fit <- eval(as.call(c(as.list(call), list(start = start))), globalenv())
  }
  fit$call <- call
  fit
}

# The exact ends. R's own confint interpolates a spline, and is good to about 1e-4.
profile_ends <- function(fit, j) {
  X <- model.matrix(fit)
  rise <- function(value) {
    offset <- X[, j] * value + (if (is.null(fit$offset)) 0 else fit$offset)
    other <- glm.fit(X[, -j, drop = FALSE], fit$y, fit$prior.weights, etastart = fit$linear.predictors,
                     offset = offset, family = fit$family, control = tight)
    (other$deviance - fit$deviance) / summary(fit)$dispersion - qchisq(0.9, 1)
  }
  reach <- 3 * sqrt(vcov(fit)[j, j])
  sapply(c(-1, 1), function(side) uniroot(rise, coef(fit)[j] + c(0, side * reach), tol = 1e-13)$root)
}

single_terms <- function(table) {
  last <- ncol(table)
  list(term = rownames(table), df = table$Df, aic = table$AIC, p_value = table[[last]],
       deviance = if (is.null(table$RSS)) table$Deviance else table$RSS)
}

path <- function(case, fit, ...) {
  if (is.na(AIC(fit))) return(NULL)
  moves <- step(fit, ..., trace = 0)$anova
  # Where a last move turns out worse, step leaves it off the path and yet returns its model.
  formula <- formula(fit)
  for (move in moves$Step[-1]) formula <- update(formula, paste("~ .", move))
  last <- fit_case(modifyList(case, list(formula = deparse1(formula))))
  list(step = I(as.character(moves$Step)), aic = I(moves$AIC), df = I(moves$Df),
       deviance = I(moves$`Resid. Dev`), names = I(names(coef(last))), coef = I(unname(coef(last))))
}

# Average marginal effects by a five-point derivative, with the delta method.
margins <- function(fit, name) {
  terms <- delete.response(terms(fit))
  # The mean, and then its gradient.
  mean_at <- function(values) {
    X <- model.matrix(terms, model.frame(terms, replace(d, name, list(values)), xlev = fit$xlevels))
    eta <- drop(X %*% coef(fit))
    drop(proportions(fit$prior.weights) %*% cbind(fit$family$linkinv(eta), fit$family$mu.eta(eta) * X))
  }
  x <- d[[name]]
  effects <- if (is.numeric(x)) {
    sapply(c(-2, -1, 1, 2) * 1e-3, function(step) mean_at(x + step)) %*% c(1, -8, 8, -1) / 12e-3
  } else {
    means <- sapply(sort(unique(x)), mean_at)
    means[, -1, drop = FALSE] - means[, 1]
  }
  J <- effects[-1, , drop = FALSE]
  cbind(effects[1, ], sqrt(diag(t(J) %*% vcov(fit) %*% J)))
}

answer <- function(case) {
  d <<- tables[[case$data]]
  fit <- fit_case(case)
  upper <- as.formula(case$upper, globalenv())
  rows <- match(rownames(model.frame(fit)), rownames(d))
  summarise <- function(covariance) c(diag(covariance), covariance[1, -1])
  robust <- list()
  for (by in unique(list(NULL, case$by[1], case$by))) for (type in c("default", paste0("HC", 0:3))) {
    arguments <- c(list(fit), if (length(by)) list(cluster = d[rows, by]), if (type != "default") list(type = type))
    covariance <- Re(do.call(if (length(by)) vcovCL else vcovHC, arguments))
    robust <- c(robust, list(list(type = type, by = I(as.character(by)), vcov = unname(summarise(covariance)))))
  }
  kept <- names(which(!is.na(coef(fit))))
  L <- rbind((kept == kept[2]) * 2 - (kept == kept[3]), kept == kept[1])
  wald <- lapply(c(F = "F", Chisq = "Chisq"), function(test) {
    table <- linearHypothesis(fit, L, c(0.1, 1), test = test, singular.ok = TRUE)
    unname(unlist(table[2, ncol(table) - 1:0]))
  })
  first <- head(rows, 6)
  result <- c(case, list(
    robust = robust, wald = wald, rows = first - 1,
    leverage = unname(head(hatvalues(fit), 6)), cooks = unname(head(cooks.distance(fit), 6)),
    add1 = lapply(c(F = "F", Chisq = "Chisq"), function(x) single_terms(add1(fit, upper, test = x, k = 3))),
    drop1 = single_terms(drop1(fit, ~., test = "Chisq", k = 3)),
    backward = path(case, fit), both = path(case, fit, upper),
    forward = path(case, fit, upper, direction = "forward", k = 1, steps = 3)
  ))
  if (case$family == "lm") {
    weights <- if (is.null(case$weights)) 1 else d[first, case$weights]
    result$confidence <- unname(predict(fit, d[first, ], interval = "confidence", level = 0.9))
    result$prediction <- unname(predict(fit, d[first, ], interval = "prediction", level = 0.9, weights = weights))
  } else {
    link <- predict(fit, d[first, ], se.fit = TRUE)
    ends <- fit$family$linkinv(link$fit + outer(link$se.fit, qnorm(c(0.05, 0.95))))
    result$confidence <- unname(cbind(fit$family$linkinv(link$fit), t(apply(ends, 1, sort))))
    if (length(case$margins)) result$effects <- unname(do.call(rbind, lapply(case$margins, margins, fit = fit)))
    if (case$data == "insurance") result$relativities <- unname(exp(cbind(coef(fit), confint.default(fit))))
    result$profile <- t(sapply(1:3, profile_ends, fit = fit))
    result$spline <- unname(suppressMessages(confint(fit, 1:3, level = 0.9)))
  }
  result
}

json <- function(x, ...) toJSON(x, auto_unbox = TRUE, digits = I(10), na = "null", null = "null", ...)
lines <- vapply(cases, function(case) json(suppressWarnings(answer(case))), "")
writeLines(c(paste0('{"tables": ', json(copied, dataframe = "columns"), ', "cases": ['),
             paste(lines, collapse = ",\n"), "]}"), "inference.json")
