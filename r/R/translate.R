# From R's expressions to the engine's. A value from the workspace becomes a constant or a column.
# A call that the engine lacks is evaluated by R, into a column of its own.

formula_operators <- c("+", "-", "*", "/", ":", "%in%", "(", "^")
# These mark a term's role, so they stay in the formula even when R evaluates all other calls.
markers <- c("offset", "strata")
# R would evaluate these to plain columns, and the fit would silently be another model's.
unsupported <- c(
  "frailty", "frailty.gamma", "frailty.gaussian", "frailty.t", "pspline", "ridge", "tt"
)

# Collects what translating one model's expressions finds.
translator <- function(table, formula, all_in_r = FALSE) {
  tr <- new.env(parent = emptyenv())
  tr$table <- table
  tr$names <- column_names(table)
  tr$all_in_r <- all_in_r
  # The workspace's values as they are now, for whatever R evaluates after the fit.
  tr$scope <- new.env(parent = environment(formula))
  tr$columns <- list() # Those that the table lacks.
  tr$computed <- list() # For each that R evaluated, the call that does so on new data.
  tr$in_calls <- character()
  tr$variables <- list() # R's expression for each variable, by the engine's text.
  if (in_memory(table)) {
    is_framed <- is.data.frame(table) && any(all.vars(formula) %in% c(".", tr$names))
    tr$rows <- if (is_framed) nrow(table) else NROW(evaluate(tr, formula[[2]]))
  }
  tr
}

evaluate <- function(tr, e) {
  for (name in setdiff(all.vars(e), tr$names)) {
    value <- get0(name, tr$scope)
    if (!is.null(value) && !is.function(value)) assign(name, value, tr$scope)
  }
  eval(e, if (in_memory(tr$table)) tr$table, tr$scope)
}

as_text <- function(e) {
  enc2utf8(deparse1(e, backtick = TRUE, control = c("keepInteger", "digits17")))
}

is_call_of <- function(e, names) is.call(e) && function_name(e) %in% names

function_name <- function(e) sub("^(base|stats|splines|survival)::", "", deparse1(e[[1]]))

# The text of a formula's right side. `dot` has the columns that `.` stands for.
translate_terms <- function(tr, e, dot) {
  # A sum nests to the left, and may be thousands deep.
  rest <- character()
  while (is_call_of(e, c("+", "-")) && length(e) == 3) {
    rest <- c(function_name(e), translate_terms(tr, e[[3]], dot), rest)
    e <- e[[2]]
  }
  first <- if (identical(e, quote(.))) {
    each <- vapply(dot, function(name) translate_variable(tr, as.name(name)), "")
    paste0("(", paste(if (length(each)) each else "1", collapse = " + "), ")")
  } else if (is.numeric(e) || is.null(e)) {
    as_text(if (is.null(e)) 1 else e)
  } else if (!is_call_of(e, formula_operators)) {
    translate_variable(tr, e)
  } else {
    parts <- vapply(as.list(e)[-1], function(part) translate_terms(tr, part, dot), "")
    operator <- function_name(e)
    if (operator == "(") {
      paste0("(", parts, ")")
    } else {
      paste(c(if (length(parts) == 2) parts[1], operator, parts[length(parts)]), collapse = " ")
    }
  }
  paste(c(first, rest), collapse = " ")
}

translate_variable <- function(tr, e) {
  text <- as_text(translate(tr, e))
  tr$variables[[text]] <- e
  text
}

translate <- function(tr, e, in_call = FALSE) {
  if (is.name(e)) {
    return(translate_name(tr, e, in_call))
  }
  if (!is.call(e)) {
    return(if (length(e) > 1) translate_value(tr, e, e, in_call) else e)
  }
  if (function_name(e) %in% unsupported) {
    abort("relfit has no frailty, penalised or time-transformed terms, such as ", as_text(e))
  }
  if (!engine_can(tr, e)) {
    if (!in_memory(tr$table) && any(all.vars(e) %in% tr$names)) refuse_function(e)
    return(translate_value(tr, e, evaluate(tr, e), in_call))
  }
  for (i in seq_along(e)[-1]) e[i] <- list(translate(tr, e[[i]], in_call = TRUE))
  e
}

translate_name <- function(tr, e, in_call) {
  name <- as.character(e)
  if (name %in% tr$names) {
    return(use_column(tr, name, in_call))
  }
  # The engine suggests columns for an unknown name, and knows pi and the names of contrasts.
  if (!nzchar(name) || !exists(name, tr$scope)) {
    return(e)
  }
  value <- get(name, tr$scope)
  is_known <- is.function(value) || (!is.null(value) && identical(value, get0(name, baseenv())))
  if (is_known) e else translate_value(tr, e, evaluate(tr, e), in_call)
}

translate_value <- function(tr, e, value, in_call) {
  if (inherits(value, "Surv") && in_memory(tr$table)) {
    return(translate_survival(tr, value))
  }
  if (in_memory(tr$table) && NROW(value) == tr$rows) {
    return(use_column(tr, add_column(tr, e, value), in_call))
  }
  if (is.null(value)) {
    return(NULL)
  }
  if (!all(in_call, is.atomic(value), length(value) > 0, !is.matrix(value))) {
    where <- if (in_memory(tr$table)) paste("its length is not", tr$rows) else "R holds its values"
    abort(as_text(e), " is no column of the data, and ", where, class = "relfit_formula_error")
  }
  as_constant(value)
}

add_column <- function(tr, e, value) {
  name <- if (is.name(e)) as.character(e) else as_text(e)
  if (nchar(name) > 500) name <- paste0("(value ", length(tr$columns) + 1, ")")
  if (!is.name(e)) tr$computed[[name]] <- predicting(value, e)
  tr$columns[[name]] <- value
  name
}

as_constant <- function(value) {
  values <- as.list(if (is.object(value) && !is.numeric(value)) as.character(value) else c(value))
  constant <- if (length(values) == 1) values[[1]] else as.call(c(quote(c), unname(values)))
  if (inherits(value, "Date")) call("as.Date", constant) else constant
}

translate_survival <- function(tr, y) {
  if (!attr(y, "type") %in% c("right", "counting")) {
    abort("relfit takes no Surv of the type '", attr(y, "type"), "', only 'right' and 'counting'")
  }
  names <- paste0("(", colnames(y), ")")
  tr$columns[names] <- lapply(colnames(y), function(name) unclass(y)[, name])
  as.call(lapply(c("Surv", names), as.name))
}

# As `poly` keeps its coefficients for new data.
predicting <- function(value, e) if (is.call(e)) stats::makepredictcall(value, e) else e

column_of <- function(tr, name) {
  if (name %in% names(tr$columns)) tr$columns[[name]] else if (in_memory(tr$table)) tr$table[[name]]
}

use_column <- function(tr, name, in_call) {
  if (!in_call) {
    return(as.name(name))
  }
  tr$in_calls <- union(tr$in_calls, name)
  if (is.ordered(column_of(tr, name))) call("as.ordered", as.name(name)) else as.name(name)
}

# Whether the engine has this call's function, and gives it the meaning that it has here.
engine_can <- function(tr, e) {
  name <- function_name(e)
  if (name %in% markers) {
    return(TRUE)
  }
  if (is.null(state$functions)) state$functions <- engine("relfit.r.models:function_names")
  !tr$all_in_r && name %in% state$functions && !is_redefined(tr, e) && !depends_on_settings(tr, e)
}

is_redefined <- function(tr, e) {
  own <- if (is.name(e[[1]])) get0(function_name(e), tr$scope, mode = "function")
  homes <- c("base", "stats", "splines", "survival", "bit64")
  typeof(own) == "closure" && !isS4(own) && !environmentName(environment(own)) %in% homes
}

# Times depend on R's zone and units, the order of text on its locale, and C() on its options.
depends_on_settings <- function(tr, e) {
  columns <- lapply(Filter(is.name, as.list(e)[-1]), function(x) {
    if (nzchar(x)) column_of(tr, as.character(x))
  })
  has <- function(class) any(vapply(columns, inherits, NA, class))
  has(c("POSIXt", "difftime")) || switch(function_name(e),
    ifelse = has("factor"),
    "<" = ,
    "<=" = ,
    ">" = ,
    ">=" = has(c("character", "factor")),
    C = (length(e) == 2 || identical(as_text(e[[3]]), "")) && !has_usual_contrasts(),
    FALSE
  )
}

refuse_function <- function(e) {
  abort(
    "relfit's engine has no ", deparse1(e[[1]]), "() like the one in ", as_text(e), ", and R can ",
    "evaluate it only on data in memory. Make it a column of the table first.",
    class = "relfit_formula_error"
  )
}
