# Predictions, by the engine or, for a lazy table, by its database.

predict.rf_lm <- function(object, newdata = NULL, se.fit = FALSE,
                          interval = c("none", "confidence", "prediction"), level = 0.95,
                          type = c("response", "terms"), ...) {
  interval <- match.arg(interval)
  if (match.arg(type) == "terms" || needs_r(...)) {
    return(NextMethod(object = with_frame_terms(object)))
  }
  if (inherits(newdata, "tbl_lazy")) {
    return(predict_lazy(object, newdata, "response", se.fit || interval != "none"))
  }
  score <- scorer(object, newdata, ...)
  fit <- if (interval == "none") {
    score("predict")
  } else {
    is_new <- interval == "prediction" && !is.null(newdata) && object$engine$about$has_weights
    if (is_new) warning("the new rows are taken to have a weight of 1", call. = FALSE)
    limits <- score("predict_interval", kind = interval, level = level, weights = if (is_new) 1)
    `colnames<-`(limits, c("fit", "lwr", "upr"))
  }
  if (!se.fit) {
    return(fit)
  }
  list(fit = fit, se.fit = score("predict_se"), df = object$df.residual,
       residual.scale = sqrt(object$engine$about$dispersion))
}

predict.rf_glm <- function(object, newdata = NULL, type = c("link", "response", "terms"),
                           se.fit = FALSE, ...) {
  type <- match.arg(type)
  if (type == "terms" || needs_r(...)) {
    return(NextMethod(object = with_frame_terms(object)))
  }
  if (inherits(newdata, "tbl_lazy")) {
    return(predict_lazy(object, newdata, type, se.fit))
  }
  score <- scorer(object, newdata, ...)
  fit <- score("predict", type = type)
  if (!se.fit) {
    return(fit)
  }
  list(fit = fit, se.fit = score("predict_se", type = type),
       residual.scale = sqrt(object$engine$about$dispersion))
}

# Options that only R's own methods have.
needs_r <- function(...) any(...names() %in% c("scale", "df", "pred.var", "weights", "dispersion"))

with_frame_terms <- function(object) {
  object$terms <- attr(object$model, "terms")
  object
}

# A function that calls a method of the engine's model on the rows, and names its result as R does.
scorer <- function(object, newdata, na.action = stats::na.pass, ...) {
  if (is.null(newdata)) {
    return(function(...) stats::napredict(object$na.action, on_training_rows(object, ...)))
  }
  table <- new_rows(object$engine, as_table(newdata))
  source <- open_source(table)
  function(method, ...) {
    values <- invoke(model_handle(object), method, source, ...)
    names <- if (in_memory(table)) attr(table, "row.names") else seq_len(NROW(values))
    values <- match.fun(na.action)(as_rows(values, TRUE, as.character(names)))
    structure(values, na.action = NULL)
  }
}

as_rows <- function(values, kept, names) {
  if (is.data.frame(values)) values <- as.matrix(values)
  if (is.matrix(values)) {
    return(`rownames<-`(values[rep_len(kept, nrow(values)), , drop = FALSE], names))
  }
  stats::setNames(values[rep_len(kept, length(values))], names)
}
