# The elastic net along a path, with the arguments and components of glmnet's cv.glmnet.

rf_glmnet <- function(formula, data = NULL, family = "gaussian", weights, offset, subset,
                      alpha = 1, nlambda = 100, lambda.min.ratio = NULL, lambda = NULL,
                      standardize = TRUE, penalty.factor = NULL, nfolds = 10, foldid,
                      na.action = getOption("na.action"), contrasts = NULL,
                      memory_limit = NULL, threads = NULL, cluster = NULL) {
  call <- match.call()
  is_glm <- !is.character(family) || !family %in% c("multinomial", "cox")
  if (is_glm) family <- as_family(family, parent.frame())
  formula <- stats::as.formula(formula, parent.frame())
  if (identical(family, "cox")) formula <- with_survival(formula)
  options <- c(
    family_options(family),
    with_whole_numbers(list(
      lambdas = if (is.null(lambda)) nlambda else as.list(unname(lambda)),
      folds = if (isTRUE(nfolds > 0)) nfolds else reticulate::py_none(),
      # So that set.seed fixes the folds.
      seed = sample.int(.Machine$integer.max, 1)
    )),
    list(
      alpha = alpha, lambda_min_ratio = lambda.min.ratio, standardize = standardize,
      penalty_factor = if (!is.null(penalty.factor)) as.list(penalty.factor)
    )
  )
  plan <- fit_plan(
    "relfit:glmnet", call, formula, data, na.action, contrasts,
    c(options, resources(memory_limit, threads, cluster)), groups = list(folds = call$foldid)
  )
  new_path(plan, call)
}

new_path <- function(plan, call) {
  about <- describe(plan, "relfit.r.models:describe_path")
  plan$namespaces <- list(asNamespace("relfit"))
  path <- list(
    call = call, lambda = about$table$lambda, df = about$table$nonzero,
    dev.ratio = about$table$deviance_ratio, nulldev = about$null_deviance, nobs = about$rows,
    cvm = about$table$cv_deviance, cvsd = about$table$cv_std_error,
    lambda.min = about$lambda_min, lambda.1se = about$lambda_1se, engine = plan
  )
  structure(Filter(Negate(is.null), path), class = "rf_glmnet")
}

# The lambdas that `s` stands for. By default lambda.1se or, without folds, the whole path.
lambdas_of <- function(object, s) {
  if (is.null(s)) s <- if (is.null(object$cvm)) object$lambda else "lambda.1se"
  if (is.numeric(s)) {
    return(s)
  }
  name <- match.arg(s, c("lambda.1se", "lambda.min"))
  if (is.null(object[[name]])) abort("this path has no folds, so give s as a number")
  object[[name]]
}

# The path's model at one lambda.
model_at <- function(lambda, object) {
  plan <- list2env(as.list(object$engine))
  plan$handle <- invoke(model_handle(object), "model", lambda)
  describe(plan, "relfit.r.models:describe")
  list(engine = plan)
}

coef.rf_glmnet <- function(object, s = NULL, ...) {
  about <- object$engine$about
  lambdas <- lambdas_of(object, s)
  betas <- vapply(lambdas, FUN.VALUE = about$betas[1, ], function(lambda) {
    i <- match(lambda, object$lambda)
    if (is.na(i)) model_at(lambda, object)$engine$about$tidy$estimate else about$betas[i, ]
  })
  betas <- matrix(betas, ncol = length(lambdas))
  dimnames(betas) <- list(about$names, paste0("s", seq_along(lambdas)))
  if (is.null(about$classes)) {
    return(betas)
  }
  rownames(betas) <- rep(about$column_names, length(about$classes))
  classes <- factor(about$classes, about$classes)
  split.data.frame(betas, rep(classes, each = length(about$column_names)))
}

predict.rf_glmnet <- function(object, newdata = NULL, s = NULL,
                              type = c("link", "response", "class"), ...) {
  type <- match.arg(type)
  models <- lapply(lambdas_of(object, s), model_at, object)
  is_cox <- models[[1]]$engine$about$kind == "coxph"
  scale <- if (is_cox) switch(type, link = "lp", response = "risk", type) else type
  if (inherits(newdata, "tbl_lazy")) {
    if (length(models) > 1) abort("a lazy table is scored at one lambda. Give s.")
    return(predict_lazy(models[[1]], newdata, scale))
  }
  each <- lapply(models, function(model) scorer(model, newdata, ...)("predict", type = scale))
  names(each) <- paste0("s", seq_along(each))
  if (!is.matrix(each[[1]])) {
    return(do.call(cbind, each))
  }
  simplify2array(lapply(each, `colnames<-`, object$engine$about$classes), except = NULL)
}

print.rf_glmnet <- function(x, ...) {
  cat("\nCall: ", deparse(x$call), "\n\n")
  writeLines(engine("relfit.r.models:printed", model_handle(x)))
  invisible(x)
}

tidy.rf_glmnet <- function(x, ...) {
  table <- data.frame(lambda = x$lambda, nzero = x$df, dev.ratio = x$dev.ratio)
  if (!is.null(x$cvm)) table[c("estimate", "std.error")] <- x[c("cvm", "cvsd")]
  tibble::as_tibble(table)
}

plot.rf_glmnet <- function(x, ...) {
  at <- log(x$lambda)
  if (is.null(x$cvm)) {
    slopes <- x$engine$about$betas[, !endsWith(x$engine$about$names, "(Intercept)"), drop = FALSE]
    graphics::matplot(at, slopes, type = "l", lty = 1, xlab = "log(lambda)", ylab = "Estimate", ...)
    return(invisible())
  }
  graphics::plot(at, x$cvm, ylim = range(x$cvm - x$cvsd, x$cvm + x$cvsd, finite = TRUE), pch = 20,
                 xlab = "log(lambda)", ylab = "Held-out deviance", ...)
  graphics::segments(at, x$cvm - x$cvsd, y1 = x$cvm + x$cvsd, col = "grey")
  graphics::abline(v = log(c(x$lambda.min, x$lambda.1se)), lty = 3)
}
