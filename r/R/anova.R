# anova, drop1 and add1: the engine's refits, in R's layouts. stats::step runs on these.

anova.rf_lm <- function(object, ...) {
  if (has_models(...)) {
    return(compare_models("lm", object, ...))
  }
  terms <- sequential(object)[-1, ]
  terms <- terms[terms$df > 0, ]
  df <- c(terms$df, object$df.residual)
  squares <- c(terms$deviance, stats::deviance(object))
  table <- data.frame(df, squares, squares / df, c(terms$statistic, NA), c(terms$p_value, NA))
  names(table) <- c("Df", "Sum Sq", "Mean Sq", "F value", "Pr(>F)")
  rownames(table) <- c(terms$term, "Residuals")
  as_anova(table, "Analysis of Variance Table\n", paste("Response:", response_label(object)))
}

anova.rf_glm <- function(object, ..., dispersion = NULL, test = NULL) {
  if (has_models(...)) {
    return(compare_models("glm", object, ..., dispersion = dispersion, test = test))
  }
  if (identical(test, "Rao")) {
    return(NextMethod())
  }
  about <- object$engine$about
  is_known <- !is.null(dispersion) || about$has_fixed_dispersion
  if (is.null(test) && getRversion() >= "4.4") test <- if (is_known) "Chisq" else "F"
  terms <- sequential(object)
  table <- terms[c("df", "deviance", "df_residual", "residual_deviance")]
  dimnames(table) <- list(terms$term, c("Df", "Deviance", "Resid. Df", "Resid. Dev"))
  if (is.character(test)) {
    scale <- if (is.null(dispersion)) about$dispersion else dispersion
    df <- if (is_known) Inf else about$df_residual
    table <- stats::stat.anova(table, test, scale, df, about$nobs)
  }
  as_anova(table, paste0(
    "Analysis of Deviance Table\n\nModel: ", object$family$family, ", link: ", object$family$link,
    "\n\nResponse: ", response_label(object), "\n\nTerms added sequentially (first to last)\n\n"
  ))
}

sequential <- function(object) {
  table <- nan_as_na(engine("relfit:anova", trained_handle(object)))
  table$term <- c("NULL", names(object$engine$about$terms))
  table
}

has_models <- function(...) any(vapply(list(...), inherits, NA, c("lm", "coxph", "rf_model")))

# R's own methods use these components only to count the rows.
compare_models <- function(class, ...) {
  models <- lapply(list(...), function(x) {
    if (inherits(x, "rf_model") && !has_rows(x)) {
      rows <- x$engine$about$rows
      x$residuals <- x$fitted.values <- if (class == "multinom") matrix(0, rows, 0) else 1:rows
    }
    x
  })
  do.call(utils::getS3method("anova", class), models)
}

drop1.rf_model <- function(object, scope, scale = 0, test = "none", k = 2, ...) {
  if (scale > 0 || test[1] == "Rao") {
    return(NextMethod())
  }
  labels <- attr(object$engine$terms, "term.labels")
  if (missing(scope)) {
    scope <- stats::drop.scope(object$engine$terms)
  } else if (!is.character(scope)) {
    scope <- attr(stats::terms(stats::update.formula(object$engine$terms, scope)), "term.labels")
  }
  if (!all(scope %in% labels)) abort("scope is not a subset of term labels")
  # A Cox model's strata have no coefficients to test.
  scope <- intersect(scope, names(object$engine$about$terms))
  in_engine <- unname(object$engine$about$terms[scope])
  table <- invoke(trained_handle(object), "drop1", in_engine, test = test_name(test), k = k)
  single_terms(object, table, scope, test, "deletions")
}

add1.rf_model <- function(object, scope, scale = 0, test = "none", k = 2, ...) {
  if (scale > 0 || test[1] == "Rao") {
    return(NextMethod())
  }
  plan <- object$engine
  if (!is.character(scope)) {
    scope <- stats::add.scope(plan$terms, stats::update.formula(plan$terms, scope))
  }
  if (!length(scope)) abort("no terms in scope for adding to object")
  require_data(plan)
  # The new terms may need columns that R must evaluate.
  tr <- translator(plan$rows, plan$terms)
  in_engine <- lapply(scope, function(label) translate_terms(tr, str2lang(label), NULL))
  handle <- if (in_memory(plan$rows)) {
    source <- open_source(engine_rows(tr, NULL), setdiff(plan$as_factors, tr$in_calls))
    with_training_data(object, source)
  } else {
    trained_handle(object)
  }
  table <- invoke(handle, "add1", in_engine, test = test_name(test), k = k)
  single_terms(object, table, scope, test, "additions")
}

test_name <- function(test) {
  if (match.arg(test[1], c("none", "Chisq", "LRT", "F")) == "F") "F" else "Chisq"
}

single_terms <- function(object, table, scope, test, what) {
  result <- data.frame(Df = table$df, row.names = c("<none>", scope))
  if (inherits(object, "rf_lm")) {
    result[["Sum of Sq"]] <- c(NA, abs(table$deviance[-1] - table$deviance[1]))
    result$RSS <- table$deviance
  } else if (inherits(object, "rf_glm")) {
    result$Deviance <- table$deviance
  }
  if (!all(is.na(table$aic))) result$AIC <- table$aic
  if (test[1] != "none" && test_name(test) == "F") {
    result[c("F value", "Pr(>F)")] <- table[c("statistic", "p_value")]
  } else if (test[1] != "none") {
    heading <- if (isFALSE(object$engine$about$has_fixed_dispersion)) "scaled dev." else "LRT"
    if (!inherits(object, "rf_lm")) result[[heading]] <- table$statistic
    result[["Pr(>Chi)"]] <- table$p_value
  }
  heading <- c(paste("Single term", what), "\nModel:", deparse(stats::formula(object)))
  as_anova(nan_as_na(result), heading)
}

as_anova <- function(table, ...) {
  structure(table, heading = c(...), class = c("anova", "data.frame"))
}

response_label <- function(object) deparse1(object$engine$terms[[2]])
