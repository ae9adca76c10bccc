# sandwich's covariances and the measures of influence, summed by the engine.

engine_types <- c("HC0", "HC1", "HC2", "HC3")

vcovHC.rf_model <- function(x, type = "HC3", ...) {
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
      covariance <- clustered_vcov(x, meat$cluster, meat$type)
      if (!is.null(covariance)) do.call(return, list(covariance), envir = outer)
    }
  }
  NextMethod()
}

# NULL if the clusters do not line up with the engine's rows.
clustered_vcov <- function(x, cluster, type) {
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
  without_aliased(named_vcov(x, invoke(handle, "robust", type, cluster_by = as.list(names))), x)
}

hatvalues.rf_model <- function(model, ...) influence_measure(model, "leverage")

cooks.distance.rf_model <- function(model, ...) {
  if (...length()) NextMethod() else influence_measure(model, "cooks_distance")
}

# As in R, rows of weight zero are left out, and an excluded row has no leverage.
influence_measure <- function(model, method) {
  values <- scorer(model, NULL)(method)
  weights <- stats::napredict(model$na.action, model$prior.weights)
  if (method == "leverage") values[is.na(weights)] <- 0
  values[is.na(weights) | weights > 0]
}
