# R's answer to one case, in the layout that runner.py reads.
suppressPackageStartupMessages({
  library(splines); library(jsonlite); library(glmnet); library(sandwich)
})

read_table <- function(path) read.csv(path, check.names = FALSE, stringsAsFactors = TRUE)
listed <- function(x) I(unname(x))
or_else <- function(x, y) if (is.null(x)) y else x

family_of <- function(case) {
  if (case$family == "tweedie") return(statmod::tweedie(var.power = case$power, link.power = 0))
  if (case$family == "negative.binomial") return(MASS::negative.binomial(case$theta))
  if (case$family == "quasi") return(do.call(quasi, case[c("link", "variance")]))
  if (is.null(case$link)) get(case$family)() else get(case$family)(link = case$link)
}

row_arguments <- function(case) lapply(case[intersect(c("subset", "weights"), names(case))], str2lang)

# A fit is restarted from its own solution, so that its standard errors are those at the optimum.
fit_glm <- function(case, data) {
  arguments <- list(formula = as.formula(case$formula), data = data)
  arguments <- c(arguments, row_arguments(case))
  arguments$contrasts <- case$contrasts
  if (case$family == "negative.binomial" && is.null(case$theta)) {
    arguments$control <- glm.control(epsilon = 1e-13, maxit = 200)
    fit <- do.call(MASS::glm.nb, arguments)
    for (turn in 1:5) {
      fit <- do.call(MASS::glm.nb, c(arguments, list(start = coef(fit), init.theta = fit$theta)))
    }
    return(fit)
  }
  arguments$family <- family_of(case)
  arguments$control <- glm.control(maxit = 100)
  fit <- do.call(glm, c(arguments, list(start = case$start)))
  # glm takes its tolerance for aliasing from epsilon, so a deficient design keeps the default.
  if (!anyNA(coef(fit))) arguments$control$epsilon <- 1e-13
  for (turn in 1:40) {
    before <- replace(coef(fit), is.na(coef(fit)), 0)
    fit <- do.call(glm, c(arguments, list(start = before)))
    if (all(abs(coef(fit) - before) <= 1e-12 * abs(before), na.rm = TRUE)) break
  }
  fit
}

answer_glm <- function(case, data) {
  fit <- fit_glm(case, data)
  tests <- summary(fit)$coefficients
  tests <- tests[match(names(coef(fit)), rownames(tests)), , drop = FALSE]
  answer <- list(
    names = listed(names(coef(fit))), coef = listed(tests[, 1]), se = listed(tests[, 2]),
    statistic = listed(tests[, 3]), p = listed(tests[, 4]),
    deviance = deviance(fit), null_deviance = fit$null.deviance, df_residual = fit$df.residual,
    nobs = nobs(fit), dispersion = summary(fit)$dispersion, aic = fit$aic,
    predict_link_first5 = listed(predict(fit, data[1:5, ])),
    predict_response_first5 = listed(predict(fit, data[1:5, ], type = "response"))
  )
  answer$theta <- fit$theta
  answer
}

answer_matrix <- function(case, data) {
  frame <- model.frame(as.formula(case$formula), data, drop.unused.levels = TRUE)
  x <- model.matrix(terms(frame), frame)
  list(names = listed(colnames(x)), nrow = nrow(x), first5 = unname(x[1:5, , drop = FALSE]),
       colsums = listed(colSums(x)))
}

glmnet_arguments <- function(case, data) {
  frame <- do.call(model.frame, c(as.formula(case$formula), list(data), row_arguments(case),
                                  drop.unused.levels = TRUE))
  x <- model.matrix(terms(frame), frame, case$contrasts)
  y <- model.response(frame)
  built_in <- case$family %in% c("gaussian", "binomial", "poisson") && is.null(case$link)
  arguments <- list(
    x = x[, colnames(x) != "(Intercept)"], y = if (is.matrix(y)) y[, 2:1] else y,
    family = if (built_in) case$family else family_of(case),
    alpha = case$alpha, standardize = or_else(case$standardize, TRUE),
    intercept = attr(terms(frame), "intercept") == 1, thresh = 1e-22, maxit = 1e8
  )
  arguments$offset <- model.offset(frame)
  arguments$penalty.factor <- case$penalty_factor
  arguments$weights <- model.weights(frame)
  if (!is.null(case$folds)) arguments$foldid <- data[rownames(frame), case$folds]
  glmnet.control(epsnr = 1e-15, mxitnr = 1000)
  arguments
}

answer_glmnet <- function(case, data) {
  beta <- coef(do.call(glmnet, c(glmnet_arguments(case, data), list(lambda = case$lambda))))
  list(names = listed(rownames(beta)), coef = listed(beta[, 1]))
}

answer_path <- function(case, data) {
  arguments <- glmnet_arguments(case, data)
  arguments$lambda <- case$lambdas
  cv <- do.call(cv.glmnet, arguments)
  beta <- coef(cv, s = "lambda.min")
  list(lambdas = listed(cv$lambda), deviance_ratio = listed(cv$glmnet.fit$dev.ratio),
       cvm = listed(cv$cvm), cvsd = listed(cv$cvsd), lambda_min = cv$lambda.min,
       lambda_1se = cv$lambda.1se, names = listed(rownames(beta)), coef_min = listed(beta[, 1]))
}

answer_after <- function(case, data) {
  fit <- fit_glm(case, data)
  smaller <- fit_glm(modifyList(case, list(formula = case$smaller)), data)
  clusters <- data[rownames(model.frame(fit)), case$cluster_by]
  each <- function(names, f) sapply(names, f, simplify = FALSE)
  last <- function(table, back = 0) listed(table[[ncol(table) - back]])
  tests <- if (inherits(fit, "negbin")) "Chisq" else c("Chisq", "F")
  list(
    vcov = unname(vcov(fit)), confint90 = unname(t(confint.default(fit, level = 0.9))),
    HC0 = unname(vcovHC(fit, "HC0")), HC1 = unname(vcovHC(fit, "HC1")),
    clustered_HC0 = unname(vcovCL(fit, clusters, type = "HC0")),
    clustered_HC1 = unname(vcovCL(fit, clusters, type = "HC1")),
    residuals_first5 = each(c("deviance", "pearson", "response", "working"),
                            function(type) listed(residuals(fit, type)[1:5])),
    se_fit_first5 = each(c("link", "response"), function(type) {
      listed(predict(fit, data[1:5, ], type = type, se.fit = TRUE)$se.fit)
    }),
    anova = each(tests, function(test) last(anova(smaller, fit, test = test))),
    sequential = each(tests, function(test) last(anova(fit, test = test))),
    drop1 = each(tests, function(test) {
      table <- drop1(fit, test = test)
      list(term = listed(rownames(table)), deviance = listed(table$Deviance),
           aic = listed(or_else(table$AIC, rep(NA, nrow(table)))),
           statistic = last(table, 1), p_value = last(table))
    })
  )
}

answered <- function(case, folder) {
  data <- read_table(file.path(folder, "data", case$data))
  case$expect <- suppressWarnings(get(paste0("answer_", case$kind))(case, data))
  case
}

write_cases <- function(cases, folder) {
  lines <- sapply(cases, toJSON, auto_unbox = TRUE, digits = I(15), na = "null")
  writeLines(c("[", paste(lines, collapse = ",\n"), "]"), file.path(folder, "cases.json"))
}
