# rf_lm and rf_glm. Their arguments are R's, and so are their names.

rf_lm <- function(formula, data = NULL, subset, weights, na.action = getOption("na.action"),
                  method = "qr", model = TRUE, x = FALSE, y = FALSE, qr = TRUE,
                  singular.ok = TRUE, contrasts = NULL, offset,
                  memory_limit = NULL, threads = NULL, cluster = NULL) {
  call <- match.call()
  require_default("method", method, "qr")
  plan <- fit_plan(
    "relfit:lm", call, stats::as.formula(formula, parent.frame()), data, na.action, contrasts,
    resources(memory_limit, threads, cluster)
  )
  check_singular(new_model(plan, call), singular.ok)
}

rf_glm <- function(formula, family = stats::gaussian, data = NULL, weights, subset,
                   na.action = getOption("na.action"), start = NULL, etastart, mustart, offset,
                   control = list(...), model = TRUE, method = "glm.fit", x = FALSE, y = TRUE,
                   singular.ok = TRUE, contrasts = NULL, ...,
                   memory_limit = NULL, threads = NULL, cluster = NULL) {
  call <- match.call()
  require_default("method", method, "glm.fit")
  ignore_only(c("epsilon", "maxit", "trace"), ...)
  family <- as_family(family, parent.frame())
  options <- c(family_options(family), list(start = if (!is.null(start)) as.list(unname(start))))
  plan <- fit_plan(
    "relfit:glm", call, stats::as.formula(formula, parent.frame()), data, na.action, contrasts,
    c(options, resources(memory_limit, threads, cluster))
  )
  fit <- check_singular(new_model(plan, call), singular.ok)
  if (inherits(family, "family")) fit$family <- family
  fit
}

require_default <- function(name, value, default) {
  if (!identical(value, default)) abort(name, " must be ", deparse1(default), " in relfit")
}

# R's optimisers have settings that the engine has no use for. Any other argument is a mistake.
ignore_only <- function(names, ...) {
  given <- if (is.null(...names())) rep("", ...length()) else ...names()
  for (name in setdiff(given, names)) abort("relfit has no argument '", name, "' here")
}

check_singular <- function(fit, is_allowed) {
  if (!is_allowed && anyNA(fit$coefficients)) abort("singular fit encountered")
  fit
}
