# Writes survival_paths.json, from the tables of survival.R. Run it in this folder.
# It leaves out strata and start times. For those, glmnet 4.1 stops short of the optimum.
library(survival)
library(glmnet)
library(jsonlite)

answer <- function(data, offset = FALSE, weights = NULL, alpha = 1, penalty = c(1, 1, 1, 1, 1),
                   standardize = TRUE) {
  rows <- na.omit(read.csv(sprintf("data/survival/%s.csv", data)))
  fit <- cv.glmnet(
    model.matrix(~ x + z + flag + arm, rows)[, -1], Surv(rows$time, rows$status), family = "cox",
    weights = if (!is.null(weights)) rows[[weights]], offset = if (offset) log(rows$size),
    alpha = alpha, penalty.factor = penalty, standardize = standardize,
    foldid = rows$pair %% 4 + 1, nlambda = 40, thresh = 1e-15, maxit = 1e6
  )
  path <- fit$glmnet.fit
  list(
    data = data,
    formula = paste0("Surv(time, status) ~ x + z + flag + arm", if (offset) " + offset(log(size))"),
    options = list(
      weights = weights, alpha = alpha, penalty_factor = penalty, standardize = standardize
    ),
    lambdas = path$lambda, coef = t(as.matrix(path$beta)), deviance_ratio = path$dev.ratio,
    null_deviance = path$nulldev, cv_deviance = fit$cvm, cv_std_error = fit$cvsd,
    chosen = c(fit$lambda.min, fit$lambda.1se)
  )
}
cases <- list(
  answer("tied"), answer("untied", alpha = 0.5, standardize = FALSE),
  answer("tied", weights = "share", offset = TRUE),
  answer("tied", alpha = 0, penalty = c(0, 1, 2, 1, 1))
)
lines <- sapply(cases, toJSON, digits = I(9), auto_unbox = TRUE, null = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "survival_paths.json")
