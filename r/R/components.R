# The components that have an entry for each row. They are made when first asked for, so that a fit
# needs no memory for them, and R's own methods for plots and diagnostics still find them.

`$.rf_model` <- function(x, name) {
  partial <- pmatch(name, known <- union(names(x), names(on_demand(x))))
  if (!is.na(partial)) x[[known[partial]]]
}

# predict.glm removes na.action for a while, and it must not come back on demand.
`$<-.rf_model` <- function(x, name, value) {
  if (name != "na.action") {
    return(NextMethod())
  }
  x[name] <- list(value)
  x
}

`[[.rf_model` <- function(x, i, ...) {
  if (!is.character(i) || i %in% names(x) || !i %in% names(on_demand(x))) {
    return(NextMethod())
  }
  cached(x, i, on_demand(x)[[i]])
}

cached <- function(x, name, make) {
  plan <- x$engine
  if (is.null(plan$cache[[name]])) plan$cache[[name]] <- list(make(x))
  plan$cache[[name]][[1]]
}

on_demand <- function(x) {
  # MASS and R give a model's class to a bare list, to make a model frame of it.
  if (!"engine" %in% names(x)) {
    return(list())
  }
  own <- switch(class(x)[3],
    multinom = list(
      fitted.values = class_fitted, residuals = multinom_residuals, weights = multinom_weights
    ),
    polr = list(
      fitted.values = class_fitted, lp = function(x) on_training_rows(x, "predict", type = "link"),
      Hessian = function(x) solve(stats::vcov(x))
    ),
    coxph = ,
    coxph.null = list(
      linear.predictors = function(x) unname(by_row(x, "eta")), means = cox_means,
      residuals = function(x) on_training_rows(x, "residuals"),
      y = function(x) survival::aeqSurv(stats::model.response(x$model)),
      weights = function(x) unname(by_row(x, "weights"))
    ),
    linear_on_demand
  )
  c(own, always_on_demand)
}

always_on_demand <- list(
  na.action = function(x) {
    if (x$engine$dropped && has_rows(x)) training_rows(x)$na.action else omitted_count(x)
  },
  terms = function(x) terms_for_new_data(x$engine, x),
  model = function(x) model_frame(x)
)

linear_on_demand <- list(
  fitted.values = function(x) by_row(x, "fitted"),
  residuals = function(x) by_row(x, "residuals"),
  linear.predictors = function(x) by_row(x, "eta"),
  y = function(x) by_row(x, "y"),
  prior.weights = function(x) by_row(x, "prior_weights"),
  weights = function(x) {
    if (inherits(x, "glm")) by_row(x, "working_weights") else unname(by_row(x, "weights"))
  },
  offset = function(x) unname(by_row(x, "offset")),
  data = function(x) x$engine$table,
  x = function(x) stats::model.matrix(x),
  qr = function(x) {
    refuse_dense(x)
    matrix <- stats::model.matrix(x)
    weights <- if (is.null(x$weights)) rep(1, nrow(matrix)) else x$weights
    decomposed <- qr((matrix * sqrt(weights))[weights > 0, , drop = FALSE], tol = 1e-11)
    structure(c(decomposed, tol = 1e-11), class = "qr")
  },
  effects = function(x) {
    weights <- if (is.null(x$weights)) 1 else x$weights
    eta <- x$linear.predictors - if (is.null(x$offset)) 0 else x$offset
    effects <- qr.qty(x$qr, ((eta + x$residuals) * sqrt(weights))[weights > 0])
    stats::setNames(effects, c(names(stats::na.omit(x$coefficients)), rep("", x$df.residual)))
  }
)

na.action.rf_model <- function(object, ...) object$na.action

# Whether R may hold a value for each row.
has_rows <- function(x) {
  plan <- x$engine
  is.null(missing_data(plan)) &&
    (in_memory(plan$rows) || plan$about$rows <= getOption("relfit.max_rows", 1e7))
}

require_rows <- function(x) {
  require_data(x$engine)
  if (!has_rows(x)) {
    abort(
      "this would bring ", format(x$engine$about$rows, big.mark = ",", scientific = FALSE),
      " rows into R's memory. If there is room, raise options(relfit.max_rows = )."
    )
  }
}

# With a column for each level of an eliminated term, R's own algebra would take minutes or hours.
refuse_dense <- function(x) {
  if (isTRUE(x$engine$about$is_eliminated)) {
    abort(
      "this needs a dense matrix of ", format(length(x$coefficients), big.mark = ","),
      " columns, which does not fit in memory_limit. Raise the limit, or use what needs none: ",
      "rf_robust() for robust errors, and rstandard(), rstudent(), hatvalues(), cooks.distance() ",
      "or influence(do.coef = FALSE) for diagnostics."
    )
  }
}

by_row <- function(x, name) {
  rows <- training_rows(x)
  if (!is.null(values <- rows$values[[name]])) stats::setNames(values, rows$names)
}

# A method of the engine's model, on the rows that were fitted.
on_training_rows <- function(x, method, ...) {
  rows <- training_rows(x)
  handle <- engine("relfit.r.rows:scoring_every_row", trained_handle(x))
  as_rows(invoke(handle, method, ...), rows$complete, rows$names)
}

# The engine's values for the rows that were fitted, and where those stand in the data.
training_rows <- function(x) {
  cached(x, "rows", function(x) {
    require_rows(x)
    plan <- x$engine
    rows <- engine("relfit.r.rows:training_rows", trained_handle(x))
    names <- if (in_memory(plan$rows)) attr(plan$rows, "row.names") else seq_along(rows$complete)
    if (length(plan$undecided)) names <- make.unique(replace(names, plan$undecided, "NA"))
    selected <- replace(rows$selected, plan$undecided, TRUE)
    omitted <- stats::setNames(which(!rows$complete[selected]), names[selected & !rows$complete])
    list(
      values = rows$values, complete = rows$complete, names = as.character(names[rows$complete]),
      na.action = if (length(omitted)) structure(omitted, class = plan$na_action)
    )
  })
}

# Enough of `na.action` to print how many rows were incomplete.
omitted_count <- function(x) {
  if (x$engine$dropped) structure(seq_len(x$engine$dropped), class = x$engine$na_action)
}

model_frame <- function(x) {
  plan <- x$engine
  if (!is.null(plan$effects)) abort("a model with absorbed effects has no model frame or matrix")
  require_rows(x)
  if (in_memory(plan$table)) {
    return(plan_frame(plan, plan$table))
  }
  trained_handle(x)
  named <- unlist(lapply(c(attr(plan$terms, "variables"), plan$extras), all.vars))
  rows <- collect_rows(plan$source, intersect(column_names(plan$table), named), Inf)
  plan_frame(plan, rows, xlev = x$xlevels)
}

terms_for_new_data <- function(plan, x) {
  if (is.null(plan$effects) && !is.null(plan$rows) && in_memory(plan$rows)) {
    return(attr(x$model, "terms"))
  }
  # R would otherwise learn other knots from the new data, without a word.
  refusal <- quote(list(NULL, stop("the engine holds the knots and centres: use predict()")))
  structure(plan$terms, predvars = if (plan$about$has_learned) refusal)
}
