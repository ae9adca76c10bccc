# Printing, and the figures of a fit. R prints the summaries, so they look as its own do.

print.rf_model <- function(x, ...) {
  plain <- structure(unclass(x), class = class(x)[-(1:2)])
  plain$na.action <- omitted_count(x)
  print(plain, ...)
  invisible(x)
}

nobs.rf_model <- function(object, ...) as_count(object$engine$about$nobs)

deviance.rf_model <- function(object, ...) object$engine$about$deviance

logLik.rf_model <- function(object, REML = FALSE, ...) {
  if (REML) {
    return(NextMethod())
  }
  about <- object$engine$about
  counts <- list(nobs = stats::nobs(object))
  if (inherits(object, "rf_lm")) counts$nall <- counts$nobs
  # Here R counts a glm's rows of weight zero.
  may_differ <- inherits(object, "glm") && (about$has_weights || about$has_counts)
  if (may_differ && has_rows(object)) counts$nobs <- length(object$residuals)
  `attributes<-`(about$log_likelihood, c(counts, df = about$parameters, class = "logLik"))
}

extractAIC.rf_model <- function(fit, scale = 0, k = 2, ...) {
  about <- fit$engine$about
  if (!inherits(fit, "rf_lm")) {
    return(c(about$rank, about$aic + (k - 2) * about$rank))
  }
  n <- about$nobs
  misfit <- if (scale > 0) about$deviance / scale - n else n * log(about$deviance / n)
  c(about$rank, misfit + k * about$rank)
}

vcov.rf_model <- function(object, complete = TRUE, ...) {
  covariance <- named_vcov(object, model_handle(object))
  if (complete) covariance else without_aliased(covariance, object)
}

named_vcov <- function(object, handle) {
  names <- object$engine$about$names
  structure(invoke(handle, "vcov"), dimnames = list(names, names))
}

without_aliased <- function(covariance, object) {
  kept <- !is.na(object$engine$about$tidy$estimate)
  covariance[kept, kept, drop = FALSE]
}

confint.rf_model <- function(object, parm, level = 0.95, method = c("profile", "wald"), ...) {
  if (inherits(object, c("multinom", "coxph"))) {
    return(NextMethod())
  }
  is_profiled <- match.arg(method) == "profile" && !inherits(object, "rf_lm")
  if (is_profiled && missing(method) && isTRUE(object$engine$about$is_eliminated)) {
    is_profiled <- FALSE
    warn("these are Wald intervals, as with method = \"wald\". To profile, raise memory_limit.")
  }
  names <- names(object$coefficients)
  parm <- if (missing(parm)) names else if (is.numeric(parm)) names[parm] else parm
  known <- parm[parm %in% names]
  terms <- as.list(object$engine$about$tidy$term[match(known, object$engine$about$names)])
  table <- if (is_profiled) {
    invoke(trained_handle(object), "confint", level, "profile", terms)
  } else {
    invoke(model_handle(object), "confint", level, "wald", terms)
  }
  percents <- format(100 * (1 + c(-level, level)) / 2, trim = TRUE, scientific = FALSE, digits = 3)
  limits <- nan_as_na(cbind(table$lower, table$upper))[match(parm, known), , drop = FALSE]
  dimnames(limits) <- list(parm, paste(percents, "%"))
  if (is_profiled) drop(limits) else limits
}

summary.rf_lm <- function(object, correlation = FALSE, symbolic.cor = FALSE, ...) {
  about <- object$engine$about
  result <- linear_summary(object, "t", correlation, symbolic.cor)
  if (has_rows(object)) {
    result$weights <- object$weights
    result$residuals <- object$residuals * if (about$has_weights) sqrt(object$weights) else 1
  }
  result$sigma <- sqrt(about$dispersion)
  result[c("r.squared", "adj.r.squared")] <- 0
  if (explained <- about$df_null - about$df_residual) {
    result$r.squared <- 1 - about$deviance / about$null_deviance
    result$adj.r.squared <- 1 - about$dispersion / (about$null_deviance / about$df_null)
    f <- (about$null_deviance - about$deviance) / explained / about$dispersion
    result$fstatistic <- c(value = f, numdf = explained, dendf = about$df_residual)
  }
  structure(result, class = c("summary.rf_model", "summary.lm"))
}

summary.rf_glm <- function(object, dispersion = NULL, correlation = FALSE, symbolic.cor = FALSE,
                           ...) {
  about <- object$engine$about
  letter <- if (about$has_fixed_dispersion || !is.null(dispersion)) "z" else "t"
  result <- linear_summary(object, letter, correlation, symbolic.cor)
  kept <- c("family", "deviance", "aic", "contrasts", "df.residual", "null.deviance", "df.null")
  result[c(kept, "iter")] <- unclass(object)[c(kept, "iter")]
  if (has_rows(object)) result$deviance.resid <- stats::residuals(object)
  result$dispersion <- if (is.null(dispersion)) about$dispersion else dispersion
  result$cov.scaled <- if (!is.null(result$cov.unscaled)) result$cov.unscaled * result$dispersion
  if (!is.null(dispersion)) {
    errors <- result$coefficients[, 2] * sqrt(dispersion / about$dispersion)
    z <- result$coefficients[, 1] / errors
    result$coefficients[, 2:4] <- c(errors, z, 2 * stats::pnorm(-abs(z)))
  }
  structure(result, class = c("summary.rf_model", "summary.glm"))
}

max_covariance_columns <- 2000

linear_summary <- function(object, letter, correlation, symbolic.cor) {
  about <- object$engine$about
  aliased <- is.na(object$coefficients)
  tests <- as.matrix(about$tidy[c("estimate", "std_error", "statistic", "p_value")])
  headings <- c("Estimate", "Std. Error", paste(letter, "value"), sprintf("Pr(>|%s|)", letter))
  dimnames(tests) <- list(about$names, headings)
  result <- list(
    call = object$call, terms = object$engine$terms, coefficients = tests[!aliased, , drop = FALSE],
    aliased = aliased, df = c(sum(!aliased), object$df.residual, length(aliased))
  )
  result$na.action <- object$na.action
  if (correlation || (!isFALSE(about$has_vcov) && length(aliased) <= max_covariance_columns)) {
    result$cov.unscaled <- stats::vcov(object, complete = FALSE) / about$dispersion
  }
  if (correlation) {
    result$correlation <- stats::cov2cor(result$cov.unscaled)
    result$symbolic.cor <- symbolic.cor
  }
  result
}

print.summary.rf_model <- function(x, ...) {
  plain <- structure(unclass(x), class = class(x)[-1])
  if (!is.null(x$residuals) || !is.null(x$deviance.resid)) {
    print(plain, ...)
    return(invisible(x))
  }
  # R's methods cannot leave out the residuals' quantiles, which a large table does not have.
  plain[c("residuals", "deviance.resid")] <- list(0)
  lines <- utils::capture.output(print(plain, ...))
  if (!is.na(first <- grep("^(Deviance )?Residuals: *$", lines)[1])) lines <- lines[-(first + 0:3)]
  writeLines(lines)
  invisible(x)
}
