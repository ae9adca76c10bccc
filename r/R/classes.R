# rf_multinom and rf_polr. With these components, the methods of nnet and MASS serve them.

rf_multinom <- function(formula, data = NULL, weights, subset, na.action = getOption("na.action"),
                        contrasts = NULL, Hess = FALSE, summ = 0, censored = FALSE, model = FALSE,
                        ..., memory_limit = NULL, threads = NULL, cluster = NULL) {
  call <- match.call()
  require_default("censored", censored, FALSE)
  ignore_only(c("maxit", "trace", "MaxNWts", "abstol", "reltol"), ...)
  plan <- fit_plan(
    "relfit:multinom", call, stats::as.formula(formula, parent.frame()), data, na.action,
    contrasts, resources(memory_limit, threads, cluster)
  )
  new_model(plan, call)
}

rf_polr <- function(formula, data = NULL, weights, start = NULL, ..., subset,
                    na.action = getOption("na.action"), contrasts = NULL, Hess = FALSE,
                    model = TRUE, method = c("logistic", "probit", "loglog", "cloglog", "cauchit"),
                    memory_limit = NULL, threads = NULL, cluster = NULL) {
  call <- match.call()
  ignore_only("control", ...)
  options <- list(method = match.arg(method), start = if (!is.null(start)) as.list(unname(start)))
  plan <- fit_plan(
    "relfit:polr", call, stats::as.formula(formula, parent.frame()), data, na.action, contrasts,
    c(options, resources(memory_limit, threads, cluster))
  )
  new_model(plan, call)
}

multinom_components <- function(about) {
  columns <- about$column_names
  is_binary <- length(about$classes) == 2 && !about$has_counts
  estimates <- matrix(about$tidy$estimate, length(columns))
  # nnet's weights: for each output a bias of 0, and then a weight for each column.
  weights <- rbind(0, if (is_binary) estimates else cbind(0, estimates))
  structure(class = c("multinom", "nnet"), list(
    n = c(length(columns), 0, ncol(weights)), wts = c(weights),
    lev = if (!about$has_counts) about$classes, lab = about$classes,
    coefnames = columns, vcoefnames = columns, rank = sum(!is.na(estimates[, 1])),
    edf = about$rank, deviance = about$deviance, AIC = about$aic, value = about$deviance / 2,
    convergence = as.integer(!about$converged)
  ))
}

polr_components <- function(about) {
  estimates <- stats::setNames(about$tidy$estimate, about$names)
  is_cut <- rev(seq_along(estimates)) < length(about$classes)
  structure(class = "polr", list(
    coefficients = estimates[!is_cut & !is.na(estimates)], zeta = estimates[is_cut],
    deviance = about$deviance, lev = about$classes, df.residual = about$df_residual,
    edf = about$rank, n = about$nobs, nobs = about$nobs, method = about$method,
    convergence = as.integer(!about$converged)
  ))
}

class_fitted <- function(x) {
  probabilities <- `colnames<-`(on_training_rows(x, "predict"), x$engine$about$classes)
  is_binary <- inherits(x, "multinom") && length(x$lev) == 2
  if (is_binary) `colnames<-`(probabilities[, 2, drop = FALSE], NULL) else probabilities
}

multinom_residuals <- function(x) {
  y <- stats::model.response(x$model)
  shares <- if (is.matrix(y)) y / rowSums(y) else outer(as.character(y), x$lev, "==")
  -x$fitted.values + unname(if (length(x$lev) == 2) shares[, 2] else shares)
}

multinom_weights <- function(x) {
  y <- stats::model.response(x$model)
  weights <- if (is.matrix(y)) rowSums(y) else rep(1, length(y))
  given <- stats::model.weights(x$model)
  if (!is.null(given)) weights <- weights * given
  if (length(x$lev) == 2) weights else matrix(weights, dimnames = list(rownames(x$model), NULL))
}

# MASS leaves aliased columns out altogether.
vcov.rf_polr <- function(object, ...) NextMethod(complete = FALSE)

predict.rf_multinom <- predict.rf_polr <- function(object, newdata = NULL,
                                                   type = c("class", "probs"), ...) {
  type <- match.arg(type)
  if (inherits(newdata, "tbl_lazy")) {
    return(predict_lazy(object, newdata, type))
  }
  classes <- object$engine$about$classes
  values <- scorer(object, newdata, ...)("predict", type = type)
  if (type == "class") {
    return(factor(unname(values), classes))
  }
  colnames(values) <- classes
  is_binary <- inherits(object, "multinom") && length(object$lev) == 2
  if (is_binary) stats::setNames(values[, 2], rownames(values)) else drop(values)
}

anova.rf_multinom <- function(object, ...) compare_models("multinom", object, ...)

anova.rf_polr <- function(object, ...) compare_models("polr", object, ...)
