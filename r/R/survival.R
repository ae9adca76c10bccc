# rf_coxph. With these components, the methods of survival serve it.

rf_coxph <- function(formula, data = NULL, weights, subset, na.action = getOption("na.action"),
                     init, control, ties = c("efron", "breslow", "exact"), singular.ok = TRUE,
                     robust = NULL, model = FALSE, x = FALSE, y = TRUE, tt, method = ties, id,
                     cluster = NULL, istate, statedata, nocenter = c(-1, 0, 1), ...,
                     memory_limit = NULL, threads = NULL) {
  call <- match.call()
  refuse_cox_options(call, if (!missing(control)) control else list(...))
  require_default("nocenter", nocenter, c(-1, 0, 1))
  ties <- match.arg(if (missing(method)) ties else method, c("efron", "breslow", "exact"))
  formula <- with_survival(stats::as.formula(formula, parent.frame()))
  table <- as_table(data)
  # `cluster` is R's groups of rows, unless it is the workers.
  is_column <- any(all.vars(call$cluster) %in% column_names(table))
  workers <- if (!is_column && inherits(try(cluster, silent = TRUE), "rf_cluster")) cluster

  # As in R, a cluster term moves from the formula to the call.
  if (!is.null(term <- cluster_term(formula))) {
    formula[[3]] <- without_term(formula[[3]], term)
    call$formula <- formula
    call[[if (is.null(workers)) "cluster" else "id"]] <- term[[2]]
    if (!is.null(workers) && is.null(robust)) call$robust <- robust <- TRUE
  }
  groups <- if (is.null(workers)) call$cluster
  if (is.null(groups) && !is.null(call$id) && has_repeats(call, formula, table, robust)) {
    groups <- call$id
  }
  options <- c(list(ties = ties, robust = robust), resources(memory_limit, threads, workers))
  plan <- fit_plan("relfit:coxph", call, formula, table, na.action, NULL, options,
                   groups = list(cluster = if (!isFALSE(robust)) groups))
  plan$extras <- c(plan$extras, cluster = groups, id = call$id)
  check_singular(new_model(plan, call), singular.ok)
}

refuse_cox_options <- function(call, control) {
  for (name in intersect(c("tt", "istate", "statedata"), names(call))) {
    abort("relfit has no time transforms or multi-state models, so it takes no ", name)
  }
  control <- do.call(survival::coxph.control, control)
  require_default("timefix", control$timefix, TRUE)
  if (control$iter.max < 10) abort("relfit always iterates to convergence, whatever iter.max is")
}

# Whether `id` calls for robust errors: by default, if a subject has several events.
has_repeats <- function(call, formula, table, robust) {
  if (!is.null(robust)) {
    return(robust)
  }
  if (!in_memory(table)) abort("with id, and data that is not in memory, say if robust is TRUE")
  call <- call[c(1, match(c("id", "subset", "weights"), names(call), 0))]
  call[[1]] <- quote(stats::model.frame)
  call[c("formula", "data")] <- list(formula, table)
  frame <- eval(call, environment(formula))
  y <- stats::model.response(frame)
  anyDuplicated(frame[["(id)"]][y[, ncol(y)] > 0]) > 0 || any(stats::model.weights(frame) %% 1 > 0)
}

cluster_term <- function(formula) {
  variables <- as.list(attr(stats::terms(formula, allowDotAsName = TRUE), "variables"))[-1]
  Find(function(e) is_call_of(e, "cluster"), variables)
}

without_term <- function(e, term) {
  if (identical(e, term)) {
    return(1)
  }
  if (!is_call_of(e, "+") || length(e) != 3) {
    if ("cluster" %in% all.names(e)) abort("cluster() must stand once, as a term by itself")
    return(e)
  }
  sides <- lapply(Filter(function(side) !identical(side, term), as.list(e)[-1]), without_term, term)
  if (length(sides) == 1) sides[[1]] else as.call(c(e[[1]], sides))
}

# So that the formula works without library(survival).
with_survival <- function(formula) {
  if (!exists("Surv", environment(formula), mode = "function")) {
    functions <- list(Surv = survival::Surv, strata = survival::strata)
    environment(formula) <- list2env(functions, parent = environment(formula))
  }
  formula
}

coxph_components <- function(about) {
  tests <- as.list(stats::setNames(about$tests$statistic, about$tests$test))
  terms <- names(about$terms)[about$assign[-1]]
  is_null <- !length(about$names)
  structure(class = c(if (is_null) "coxph.null", "coxph"), Filter(length, list(
    coefficients = stats::setNames(about$tidy$estimate, about$names),
    var = about$covariance, naive.var = about$naive_covariance,
    loglik = c(-about$null_deviance / 2, if (!is_null) about$log_likelihood),
    score = tests$score, rscore = tests[["robust score"]], wald.test = tests$Wald,
    # The counts of pairs come first, and the engine does not keep them.
    concordance = c(rep(NA, 5), concordance = about$concordance, std = about$concordance_std_error),
    iter = as.integer(about$iterations), method = about$ties, n = as_count(about$rows),
    nevent = about$nobs, timefix = TRUE,
    assign = split(seq_along(about$names), factor(terms, unique(terms)))
  )))
}

# R compares a column that holds only -1, 0 and 1 with 0. With start times, it ignores weights.
cox_means <- function(x) {
  matrix <- stats::model.matrix(x)
  weights <- if (is.null(x$weights) || ncol(x$y) == 3) rep(1, nrow(matrix)) else x$weights
  colSums(matrix * weights) / sum(weights) * (colSums(matrix != sign(matrix)) > 0)
}

deviance.rf_coxph <- function(object, ...) NULL

vcov.rf_coxph <- function(object, ...) utils::getS3method("vcov", "coxph")(object, ...)

predict.rf_coxph <- function(object, newdata = NULL,
                             type = c("lp", "risk", "expected", "terms", "survival"),
                             se.fit = FALSE, ...) {
  type <- match.arg(type)
  if (!type %in% c("lp", "risk") || se.fit || any(...names() %in% c("reference", "collapse"))) {
    return(NextMethod(object = with_frame_terms(object)))
  }
  if (inherits(newdata, "tbl_lazy")) {
    return(predict_lazy(object, newdata, type))
  }
  values <- scorer(object, newdata, ...)("predict", type = type)
  has_strata <- length(attr(object$engine$terms, "specials")$strata)
  if (is.null(newdata) && !has_strata) unname(values) else values
}

anova.rf_coxph <- function(object, ..., test = "Chisq") {
  if (has_models(...)) {
    return(compare_models("coxph", object, ..., test = test))
  }
  terms <- sequential(object)
  table <- data.frame(
    loglik = -terms$residual_deviance / 2, Chisq = terms$deviance, Df = terms$df,
    `Pr(>|Chi|)` = terms$p_value, row.names = terms$term, check.names = FALSE
  )
  as_anova(if (length(test)) table else table[1:3], paste0(
    "Analysis of Deviance Table\n Cox model: response is ", response_label(object),
    "\nTerms added sequentially (first to last)\n"
  ))
}
