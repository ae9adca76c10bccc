# A plan is a model call in the engine's words, with all that R needs to interpret the answer.

# Fits by the engine's function `fitter`, and returns the plan with the engine's `handle`.
# `groups` may have expressions for the `folds` of a path, and for a Cox model's `cluster`.
fit_plan <- function(fitter, call, formula, data, na_action, contrasts, options, groups = list()) {
  if (!inherits(formula, "formula") || length(formula) != 3) {
    abort("a model needs a formula with a response, such as y ~ x", class = "relfit_formula_error")
  }
  if (is.unsorted(attr(formula, "order"))) {
    abort("relfit puts main effects before interactions, so it takes no keep.order")
  }
  table <- as_table(data)
  attempt <- function(all_in_r) {
    plan <- new_plan(call, formula, table, na_action, contrasts, groups, all_in_r)
    plan$options <- options[c("memory_limit", "threads", "cluster")]
    plan$source <- open_source(plan$rows, plan$as_factors)
    arguments <- replace(options, names(plan$arguments), plan$arguments)
    plan$handle <- do.call(engine, c(list(fitter, data = plan$source), arguments))
    plan
  }
  if (!in_memory(table)) {
    return(attempt(FALSE))
  }
  # The engine may have a function and yet lack one of its arguments.
  tryCatch(attempt(FALSE), relfit_formula_error = function(e) attempt(TRUE))
}

new_plan <- function(call, formula, table, na_action, contrasts, groups, all_in_r) {
  plan <- new.env(parent = emptyenv())
  sides <- split_effects(formula)
  tr <- translator(table, sides$formula, all_in_r)
  subset <- translate_subset(tr, call$subset)
  # Knots come from all rows, so R must evaluate them before it repeats or reorders any.
  if (!is.null(subset$taken)) tr$all_in_r <- TRUE

  dot <- setdiff(tr$names, c(all.vars(formula[[2]]), all.vars(sides$effects)))
  plan$terms <- model_terms(sides$formula, dot)
  plan$effects <- sides$effects
  text <- paste(translate_variable(tr, formula[[2]]), "~", translate_terms(tr, sides$right, dot))
  used <- rownames(attr(plan$terms, "factors"))[rowSums(rbind(attr(plan$terms, "factors"))) > 0]
  predictors <- names(Filter(function(e) deparse1(e, backtick = TRUE) %in% used, tr$variables))
  marked <- lapply(list(offset = call$offset, cluster = groups$cluster), translate, tr = tr)
  for (name in names(Filter(Negate(is.null), marked))) {
    text <- paste0(text, " + ", name, "(", as_text(marked[[name]]), ")")
  }
  if (!is.null(sides$effects)) text <- paste(text, "|", translate_terms(tr, sides$effects, dot))
  weights <- translate(tr, call$weights)
  folds <- if (!is.null(groups$folds)) list(folds = fold_column(tr, groups$folds))

  plan$table <- table
  plan$scope <- tr$scope
  plan$extras <- as.list(call)[intersect(c("subset", "weights", "offset"), names(call))]
  plan$na_action <- na_action_name(na_action)
  plan$computed <- tr$computed
  plan$aliases <- lapply(tr$variables, alias_of, tr)
  plan$as_factors <- setdiff(c(tr$names, names(tr$columns)), tr$in_calls)
  plan$undecided <- subset$undecided
  plan$rows <- if (in_memory(table)) engine_rows(tr, subset$taken) else table
  frame <- function() plan_frame(plan, table)
  plan$arguments <- c(folds, list(
    formula = text, subset = subset$text, weights = if (!is.null(weights)) as_text(weights),
    contrasts = translate_contrasts(tr, predictors, contrasts, frame)
  ))
  plan
}

fold_column <- function(tr, e) {
  if (is.name(e) && as.character(e) %in% tr$names) {
    return(as.character(e))
  }
  if (!in_memory(tr$table)) {
    abort("for data that is not in memory, ", as_text(e), " must be the name of a column")
  }
  as.character(translate_value(tr, e, evaluate(tr, e), in_call = FALSE))
}

model_terms <- function(formula, dot) {
  header <- as_data_frame(sapply(dot, function(name) logical(), simplify = FALSE))
  stats::terms(formula, specials = if ("strata" %in% all.names(formula)) "strata", data = header)
}

# In y ~ x | firm, the effects of firm are absorbed.
split_effects <- function(formula) {
  right <- formula[[length(formula)]]
  effects <- if (is_call_of(right, "|")) right[[3]]
  if (!is.null(effects)) right <- right[[2]]
  plain <- stats::formula(call("~", formula[[2]], right), env = environment(formula))
  list(formula = plain, right = right, effects = effects)
}

# The engine's condition. Or `taken`, the rows' numbers, if they repeat or are out of order.
translate_subset <- function(tr, e) {
  if (!in_memory(tr$table)) {
    e <- translate(tr, e, in_call = TRUE)
    return(list(text = if (!is.null(e)) as_text(e)))
  }
  if (is.null(index <- evaluate(tr, e))) {
    return(list())
  }
  rows <- if (is.character(index)) match(index, row_names(tr)) else seq_len(tr$rows)[index]
  if (!is.logical(index) && !identical(rows, sort(unique(rows)))) {
    return(list(taken = rows))
  }
  tr$columns[["(subset)"]] <- replace(logical(tr$rows), rows[!is.na(rows)], TRUE)
  # Where the condition is missing, R counts an incomplete row.
  list(text = "`(subset)`", undecided = if (anyNA(rows)) which(is.na(rep_len(index, tr$rows))))
}

row_names <- function(tr) {
  is_framed <- is.data.frame(tr$table) && nrow(tr$table) == tr$rows
  if (is_framed) attr(tr$table, "row.names") else seq_len(tr$rows)
}

# The data frame that the engine reads: the table's columns, and those that translating added.
engine_rows <- function(tr, taken) {
  columns <- c(tr$columns, Filter(function(x) NROW(x) == tr$rows, as.list(tr$table)))
  rows <- structure(columns, class = "data.frame", row.names = row_names(tr))
  if (is.null(taken)) rows else rows[taken, , drop = FALSE]
}

# R's label for a variable, and the names of its columns if it is a matrix.
alias_of <- function(e, tr) {
  x <- column_of(tr, variable_label(e))
  as.list(c(deparse1(e, backtick = TRUE), if (is.matrix(x) && ncol(x) > 1) colnames(x)))
}

na_action_name <- function(action) {
  if (is.character(action)) action <- match.fun(action)
  known <- list(omit = stats::na.omit, exclude = stats::na.exclude, fail = stats::na.fail,
                fail = stats::na.pass, fail = NULL)
  found <- names(Filter(function(each) identical(each, action), known))
  if (!length(found)) abort("na.action must be na.omit, na.exclude or na.fail")
  found
}

# R's own model frame, from `data` in memory.
plan_frame <- function(plan, data, ...) {
  terms <- plan$terms
  if (length(plan$scope)) environment(terms) <- plan$scope
  options <- list(na.action = paste0("na.", plan$na_action), drop.unused.levels = TRUE, ...)
  call <- as.call(c(quote(stats::model.frame), quote(terms), quote(data), plan$extras, options))
  eval(call)
}

# The engine's source for new data, with the columns that R must evaluate for it.
new_rows <- function(plan, table) {
  computed <- plan$computed[intersect(names(plan$computed), plan$columns)]
  if (!in_memory(table)) {
    if (length(computed)) refuse_function(computed[[1]])
    return(table)
  }
  outside <- setdiff(plan$columns, c(names(table), names(computed)))
  found <- Filter(function(name) !is.null(plan$scope[[name]]), outside)
  calls <- c(computed, sapply(found, as.name))
  columns <- c(lapply(calls, eval, table, environment(plan$terms)), as.list(table))
  lengths <- vapply(columns[intersect(plan$columns, names(columns))], NROW, 1)
  rows <- if (is.data.frame(table)) nrow(table) else max(lengths, 0)
  if (any(lengths != rows)) abort("newdata lacks what ", names(which(lengths != rows))[1], " needs")
  names <- if (is.data.frame(table)) attr(table, "row.names") else seq_len(rows)
  structure(columns, class = "data.frame", row.names = names)
}
