# sandwich's covariances and the measures of influence, summed by the engine.

engine_types <- c("HC0", "HC1", "HC2", "HC3")

rf_robust <- function(object, type = "HC1", cluster = NULL, level = 0.95) {
  require_glm(object)
  handle <- if (is.null(cluster)) {
    invoke(trained_handle(object), "robust", type)
  } else {
    clustered_handle(object, cluster, type)
  }
  if (is.null(handle)) {
    abort("cluster must be a formula such as ~firm or, for data in memory, a value for each row")
  }
  table <- cbind(invoke(handle, "tidy"), invoke(handle, "confint", level)[c("lower", "upper")])
  table$term <- object$engine$about$names
  nan_as_na(table)
}

vcovHC.rf_model <- function(x, type = "HC3", ...) {
  refuse_dense(x)
  if (identical(type, "HC")) type <- "HC0"
  if (...length() || !type[1] %in% engine_types || !inherits(x, "lm")) {
    return(NextMethod())
  }
  without_aliased(named_vcov(x, invoke(trained_handle(x), "robust", type[1])), x)
}

# vcovCL is not generic. Left alone it would read the clusters from a data frame, hold a score for
# each row, and take rf_lm for a glm in choosing its default type. But it calls estfun first, so
# this method answers for it there.
estfun.rf_model <- function(x, ...) {
  refuse_dense(x)
  called <- function(name) {
    at <- Position(function(i) identical(sys.function(i), getExportedValue("sandwich", name)),
                   seq_len(sys.nframe()), right = TRUE)
    if (!is.na(at)) sys.frame(at)
  }
  meat <- if (inherits(x, "lm")) called("meatCL")
  if (!is.null(meat)) {
    if (is.null(meat$type)) meat$type <- if (inherits(x, "rf_lm")) "HC1" else "HC0"
    outer <- called("vcovCL")
    is_usual <- isTRUE(outer$sandwich) && !outer$fix && meat$cadjust && !meat$multi0
    if (is_usual && meat$type %in% engine_types && !is.null(meat$cluster)) {
      if (!is.null(handle <- clustered_handle(x, meat$cluster, meat$type))) {
        do.call(return, list(without_aliased(named_vcov(x, handle), x)), envir = outer)
      }
    }
  }
  NextMethod()
}

# The engine's model with clustered errors, or NULL if the clusters do not line up with its rows.
clustered_handle <- function(x, cluster, type) {
  plan <- x$engine
  require_data(plan)
  is_formula <- inherits(cluster, "formula")
  if (is_formula && !in_memory(plan$rows)) {
    by <- as.list(attr(stats::terms(cluster), "variables"))[-1]
    if (!all(vapply(by, is.name, NA))) abort("for data not in memory, clusters must be columns")
    handle <- trained_handle(x)
    names <- vapply(by, as.character, "")
  } else if (in_memory(plan$rows)) {
    groups <- if (is_formula) {
      stats::model.frame(cluster, plan$rows, na.action = stats::na.pass)
    } else {
      as.data.frame(cluster)
    }
    complete <- if (nrow(groups) != nrow(plan$rows)) training_rows(x)$complete
    if (!is.null(complete) && nrow(groups) != sum(complete)) {
      return(NULL)
    }
    if (!is.null(complete)) {
      groups <- groups[replace(cumsum(complete), !complete, NA), , drop = FALSE]
    }
    names <- paste0("(cluster ", names(groups), ")")
    rows <- plan$rows
    rows[names] <- lapply(groups, function(group) match(group, setdiff(group, NA)))
    handle <- with_training_data(x, open_source(rows, plan$as_factors))
  } else {
    return(NULL)
  }
  invoke(handle, "robust", type, cluster_by = as.list(names))
}

# As in R, an excluded row has no leverage.
hatvalues.rf_model <- function(model, ...) {
  hat <- with_weight(model, scorer(model, NULL)("leverage"))
  replace(hat, is.na(hat), 0)
}

cooks.distance.rf_model <- function(model, ...) {
  if (...length()) NextMethod() else with_weight(model, scorer(model, NULL)("cooks_distance"))
}

# R's measures of influence leave out the rows of weight zero.
with_weight <- function(model, values) {
  weights <- stats::napredict(model$na.action, model$prior.weights)
  values[is.na(weights) | weights > 0]
}

# All but the changes in the coefficients follow from the leverages, with no model matrix.
influence.rf_lm <- influence.rf_glm <- function(model, do.coef = TRUE, ...) {
  if (do.coef || !model$rank) {
    return(NextMethod())
  }
  hat <- stats::hatvalues(model)
  type <- if (inherits(model, "glm")) "deviance" else "pearson"
  residuals <- with_weight(model, stats::residuals(model, type))
  explained <- ifelse(hat < 1, residuals^2 / (1 - hat), 0)
  sigma <- sqrt(pmax(stats::deviance(model) - explained, 0) / (model$df.residual - 1))
  sigma[is.na(residuals)] <- sqrt(stats::deviance(model) / model$df.residual)
  names(sigma) <- names(hat)
  if (!inherits(model, "glm")) {
    return(list(hat = hat, sigma = sigma, wt.res = residuals))
  }
  pearson <- with_weight(model, stats::residuals(model, "pearson"))
  list(hat = hat, sigma = sigma, dev.res = residuals, pear.res = pearson)
}

# R's methods for lm would call lm.influence, which is not generic.
rstandard.rf_lm <- rstudent.rf_lm <- function(model, infl = influence(model, do.coef = FALSE),
                                              ...) {
  if (missing(infl)) NextMethod(infl = infl) else NextMethod()
}
