# A fitted model: a list of R's usual components, and in `engine` the plan that made it.

home_packages <- list(multinom = "nnet", polr = "MASS", coxph = "survival")

# Keeps the engine's description of a fit in its plan, and returns it.
describe <- function(plan, describer) {
  about <- engine(describer, plan$handle, if (length(plan$aliases)) plan$aliases)
  plan$saved <- about$saved
  plan$columns <- as.character(about$columns)
  plan$dropped <- about$dropped + length(plan$undecided)
  plan$about <- about[names(about) != "saved"]
  if (plan$na_action == "fail" && plan$dropped) abort("missing values in object")
  plan$about
}

new_model <- function(plan, call) {
  about <- describe(plan, "relfit.r.models:describe")
  shared <- list(
    call = call, formula = full_formula(plan), xlevels = by_label(about$xlevels),
    contrasts = if (length(about$contrasts)) by_label(lapply(about$contrasts, r_contrasts)),
    engine = plan
  )
  own <- get(paste0(about$kind, "_components"))(about)
  # readRDS loads the namespaces that an object refers to, and with them its methods.
  plan$namespaces <- lapply(c("relfit", home_packages[[about$kind]]), asNamespace)
  structure(c(own, shared), class = c(paste0("rf_", about$kind), "rf_model", class(own)))
}

lm_components <- function(about) {
  structure(class = "lm", list(
    coefficients = stats::setNames(about$tidy$estimate, about$names),
    rank = as.integer(about$rank), df.residual = as_count(about$df_residual),
    assign = as.integer(about$assign)
  ))
}

glm_components <- function(about) {
  own <- list(
    family = family_object(about$family), deviance = about$deviance,
    aic = if (is.nan(about$aic)) NA else about$aic, null.deviance = about$null_deviance,
    iter = as.integer(about$iterations), df.null = as_count(about$df_null),
    converged = about$converged, method = "glm.fit", control = stats::glm.control()
  )
  own$theta <- about$theta
  structure(c(lm_components(about), own), class = c("glm", "lm"))
}

as_count <- function(x) if (x < 2^31) as.integer(x) else x

by_label <- function(x) {
  stats::setNames(x, vapply(names(x), function(text) variable_label(str2lang(text)), ""))
}

r_contrasts <- function(x) {
  if (is.character(x)) x else structure(x$matrix, dimnames = list(x$levels, x$names))
}

full_formula <- function(plan) {
  formula <- stats::formula(plan$terms)
  if (!is.null(plan$effects)) formula[[3]] <- call("|", formula[[3]], plan$effects)
  formula
}

formula.rf_model <- function(x, ...) full_formula(x$engine)

update.rf_model <- function(object, formula., ..., evaluate = TRUE) {
  effects <- object$engine$effects
  object$engine <- list(terms = object$engine$terms)
  call <- NextMethod(evaluate = FALSE)
  if (!missing(formula.) && !is.null(effects)) {
    call$formula[[3]] <- call("|", call$formula[[3]], effects)
  }
  if (evaluate) eval(call, parent.frame()) else call
}

# The engine's model. After readRDS, it is made again from the bytes of its saved file.
model_handle <- function(object) {
  plan <- object$engine
  if (!is_live(plan$handle)) plan$handle <- engine("relfit.r.models:from_bytes", plan$saved)
  plan$handle
}

# The same, with its training data.
trained_handle <- function(object) {
  plan <- object$engine
  if (!is_live(plan$source)) {
    require_data(plan)
    source <- open_source(plan$rows, plan$as_factors)
    plan$handle <- with_training_data(object, source)
    plan$source <- source
  }
  plan$handle
}

with_training_data <- function(object, source) {
  options <- object$engine$options
  engine("relfit.r.models:with_training_data", model_handle(object), source,
         memory_limit = options$memory_limit, threads = options$threads)
}

require_data <- function(plan) if (!is.null(reason <- missing_data(plan))) abort(reason)

# Why the model cannot reach its training data, or NULL.
missing_data <- function(plan) {
  if (is.null(plan$rows)) {
    "a model from rf_load does not hold its training data. Give newdata, or fit it again."
  } else if (inherits(plan$rows, "tbl_lazy") && !is_live(plan$source)) {
    "this needs the model's lazy table, whose connection saveRDS cannot keep. Fit the model again."
  }
}

rf_save <- function(object, file) {
  if (!inherits(object, c("rf_model", "rf_glmnet"))) abort("rf_save takes a model of relfit's")
  invoke(portable_handle(object), "save", path.expand(file))
  invisible(file)
}

# The engine's model, for use where there is no R.
portable_handle <- function(object) {
  if (length(computed <- intersect(names(object$engine$computed), object$engine$columns))) {
    abort(
      "only R can evaluate ", computed[1], ", and the engine's models hold no code. ",
      "Make it a column of the data, or keep the model with saveRDS."
    )
  }
  model_handle(object)
}

rf_load <- function(file) {
  plan <- list2env(list(na_action = "omit", handle = engine("relfit:load", path.expand(file))))
  spec <- engine("relfit.r.models:spec", plan$handle)
  # Nothing here evaluates the formula.
  formula <- stats::formula(str2lang(spec$formula), env = globalenv())
  sides <- split_effects(formula)
  plan$effects <- sides$effects
  plan$terms <- model_terms(sides$formula, as.character(spec$dot))
  call <- as.call(c(as.name(paste0("rf_", spec$kind)), lapply(spec$arguments, str2lang)))
  if (spec$kind == "glmnet") new_path(plan, call) else new_model(plan, call)
}
