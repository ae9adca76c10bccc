# A model as a tariff, and how well it ranks risks.

rf_relativities <- function(object, at = NULL, base = NULL, level = 0.95) {
  require_glm(object)
  handle <- if (is.null(missing_data(object$engine))) trained_handle else model_handle
  invoke(handle(object), "relativities", at = if (length(at)) lapply(at, as.list),
         base = if (length(base)) as.list(base), level = level)
}

rf_lift <- function(object, newdata = NULL, exposure = NULL, bins = 10, in_subset = NULL) {
  require_glm(object)
  handle <- if (is.null(newdata)) trained_handle(object) else portable_handle(object)
  source <- if (!is.null(newdata)) open_source(as_table(newdata))
  do.call(engine, c("relfit.r.models:lift", with_whole_numbers(
    list(model = handle, data = source, exposure = exposure, bins = bins, in_subset = in_subset)
  )))
}

require_glm <- function(object) {
  if (!inherits(object, c("rf_glm", "rf_lm"))) abort("expected a model from rf_glm or rf_lm")
}
