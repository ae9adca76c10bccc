# Writes classes.json, with the answers of nnet, MASS and glmnet, and their data. Run it here.
# housing is MASS's copy of Madsen (1976), Statistical analysis of multiple contingency tables.
# iris is R's copy of Anderson (1935), The irises of the Gaspe Peninsula.
suppressPackageStartupMessages({library(splines); library(jsonlite); library(MASS); library(nnet); library(glmnet)})

set.seed(3)
n <- 400
trips <- data.frame(km = round(rexp(n, 0.2), 2), age = round(runif(n, 18, 80)), x = round(rnorm(n), 3),
                    town = sample(c("east", "north", "west"), n, TRUE), year = sample(2015:2024, n, TRUE),
                    w = round(runif(n, 0.5, 3), 1), lift = round(rnorm(n, sd = 0.3), 2), fold = sample(rep(1:5, n / 5)))
eta <- with(trips, cbind(0, 0.2 * km - 1 + (town == "west"), 1 - 0.3 * km + 0.5 * x, age / 50 - 1 - x))
draw <- function(size) t(apply(exp(eta), 1, function(odds) rmultinom(1, size, odds)))
trips$mode <- c("bus", "car", "foot", "tram")[max.col(draw(1))]
trips[c("a", "b", "c")] <- draw(6)[, 1:3] + cbind(1, 0, rep(0, n))
trips$late <- runif(n) < plogis(trips$x)
trips$stars <- 5 * findInterval(with(trips, 0.7 * x - km / 10 + (town == "north") + rlogis(n)), c(-2, -1, 0, 1.5))
trips$x[c(3, 77)] <- NA
tables <- list(trips = trips, housing = housing, iris = iris[c("Sepal.Length", "Sepal.Width", "Species")])
for (name in names(tables)) write.csv(tables[[name]], sprintf("data/%s.csv", name), row.names = FALSE, quote = FALSE, na = "")

arguments <- function(case) {
  given <- lapply(case[intersect(c("formula", "weights", "subset"), names(case))], str2lang)
  data <- read.csv(sprintf("data/%s.csv", case$data))
  for (name in names(case$contrasts)) data[[name]] <- C(factor(data[[name]]), case$contrasts[[name]])
  c(given, list(data = data))
}
first <- function(x) unname(head(as.matrix(x), 5))

fit_multinom <- function(case) {
  args <- c(arguments(case), trace = FALSE, reltol = 1e-16, abstol = 0, maxit = 10000)
  m <- do.call("multinom", args)
  p <- fitted(m)
  # nnet stops up to 2e-6 standard errors short with two classes, where glm fits the same model.
  exact <- if (ncol(p) == 1) do.call(glm, c(arguments(case), list(family = binomial(), epsilon = 1e-14))) else m
  list(names = colnames(vcov(m)), coef = c(t(coef(exact))), vcov = unname(vcov(m)), deviance = deviance(m), aic = AIC(m),
       nobs = attr(logLik(m), "nobs"), probs = first(if (ncol(p) == 1) cbind(1 - p, p) else p))
}

cdfs <- list(logistic = plogis, probit = pnorm, cauchit = pcauchy,
             loglog = function(z) exp(-exp(-z)), cloglog = function(z) -expm1(-exp(z)))
# Central differences of two widths, combined so that their leading errors cancel.
slope <- function(f, at, h) sapply(seq_along(at), function(j) {
  gap <- function(size) { step <- replace(0 * at, j, size * h[j]); f(at + step) - f(at - step) }
  (8 * gap(1) - gap(2)) / (12 * h[j])
})

# polr's Hessian is coarsely differenced, so the covariance comes from the likelihood written out.
# For cauchit the estimates do too: MASS cuts the tails at 100, where a Cauchy still has 0.3%.
fit_polr <- function(case) {
  args <- c(arguments(case), list(control = list(reltol = 1e-16, maxit = 10000)))
  m <- do.call(polr, c(args, method = if (case$method == "cauchit") "logistic" else case$method))
  x <- model.matrix(m$terms, m$model, m$contrasts)[, -1, drop = FALSE]
  y <- cbind(seq_len(nrow(x)), as.integer(model.response(m$model)))
  w <- if (is.null(case$weights)) 1 else model.weights(m$model)
  offset <- if (is.null(model.offset(m$model))) 0 else model.offset(m$model)
  probs <- function(theta) {
    below <- cdfs[[case$method]](outer(-c(x %*% head(theta, ncol(x))) - offset, tail(theta, length(m$zeta)), "+"))
    cbind(below, 1) - cbind(0, below)
  }
  loss <- function(theta) -sum(w * log(probs(theta)[y]))
  h <- 0.003 / c(sqrt(colMeans(x^2)), rep(1, length(m$zeta)))
  gradient <- function(theta) slope(loss, theta, h)
  theta <- c(coef(m), m$zeta)
  if (case$method == "cauchit") {
    theta <- suppressWarnings(optim(theta, loss, gradient, method = "BFGS"))$par
    for (i in 1:5) theta <- theta - solve(slope(gradient, theta, h), gradient(theta))
    m$deviance <- 2 * loss(theta)
    m$fitted.values <- probs(theta)
  }
  list(names = names(theta), coef = unname(theta), vcov = unname(solve(slope(gradient, theta, h))), deviance = deviance(m),
       aic = AIC(m), nobs = nobs(m), df_residual = m$df.residual, probs = first(fitted(m)))
}

fit_glmnet <- function(case) {
  data <- na.omit(trips)
  frame <- model.frame(as.formula(case$formula), data)
  x <- model.matrix(terms(frame), frame)[, -1]
  factors <- if (is.null(case$penalty_factor)) rep(1, ncol(x)) else case$penalty_factor
  cv <- cv.glmnet(x, model.response(frame), family = "multinomial", alpha = case$alpha, foldid = data$fold,
                  weights = if (is.null(case$weights)) rep(1, nrow(x)) else data$w, offset = model.offset(frame),
                  penalty.factor = factors, standardize = !isFALSE(case$standardize), nlambda = 30, thresh = 1e-22, maxit = 1e8)
  beta <- sapply(coef(cv, s = "lambda.min"), as.numeric)
  list(lambdas = cv$lambda, deviance_ratio = cv$glmnet.fit$dev.ratio, cvm = cv$cvm, cvsd = cv$cvsd,
       lambda_min = cv$lambda.min, lambda_1se = cv$lambda.1se, coef = c(beta),
       names = paste(rep(colnames(beta), each = nrow(beta)), c("(Intercept)", colnames(x)), sep = ":"))
}

case <- function(kind, formula, data = "trips", ...) list(kind = kind, formula = formula, data = data, ...)
satisfaction <- "ordered(Sat, levels = c('Low', 'Medium', 'High')) ~ Infl + Type + Cont"
cases <- c(
  list(
    case("multinom", "Sat ~ Infl + Type + Cont", "housing", weights = "Freq"),
    case("multinom", "Species ~ Sepal.Width", "iris"),
    case("multinom", "mode ~ 1"),
    case("multinom", "mode ~ 0 + x + town"),
    case("multinom", "mode ~ x * town + ns(km, 2)", weights = "w", subset = "age > 25", contrasts = list(town = "contr.sum")),
    case("multinom", "stars ~ x + log(age)"),
    case("multinom", "late ~ x + town + offset(lift)"),
    case("multinom", "mode ~ x + offset(cbind(lift, 0, km / 10, -lift))"),
    case("multinom", "cbind(a, b, c) ~ x + km", weights = "w"),
    case("multinom", "cbind(a, b) ~ x"),
    case("polr", "factor(stars) ~ 1", method = "probit")
  ),
  lapply(names(cdfs), function(method) case("polr", satisfaction, "housing", weights = "Freq", method = method)),
  lapply(names(cdfs), function(method) case("polr", "factor(stars) ~ x * town + log(km + 1) + offset(lift)", method = method,
                                            weights = "round(w)", subset = "age > 25", contrasts = list(town = "contr.helmert"))),
  list(
    case("glmnet", "mode ~ x + km + age + town + year", alpha = 1),
    case("glmnet", "stars ~ x + km + age + town", alpha = 1, standardize = FALSE),
    case("glmnet", "mode ~ x + km + age + town", alpha = 0.5, weights = "w", penalty_factor = c(0, 1, 2, 1, 1)),
    case("glmnet", "mode ~ x + km + town", alpha = 0),
    case("glmnet", "late ~ x + km + town", alpha = 1),
    case("glmnet", "cbind(a, b, c) ~ x + km + age", alpha = 1),
    case("glmnet", "mode ~ x + km + age + offset(cbind(lift, 0, km / 10, -lift))", alpha = 1)
  )
)
lines <- sapply(cases, function(case) {
  toJSON(c(case, list(expect = match.fun(paste0("fit_", case$kind))(case))), auto_unbox = TRUE, digits = I(11))
})
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "classes.json")
