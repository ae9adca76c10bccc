# Contrasts, from the argument, a factor's attribute or the option, in that order.

standard_contrasts <- paste0("contr.", c("treatment", "sum", "helmert", "poly", "SAS"))

has_usual_contrasts <- function() {
  identical(unname(getOption("contrasts")), c("contr.treatment", "contr.poly"))
}

is_standard_contrast <- function(x) is.character(x) && length(x) == 1 && x %in% standard_contrasts

# The engine's `contrasts`. `frame()` gives R's model frame, for those that need a factor's levels.
translate_contrasts <- function(tr, predictors, given, frame) {
  defaults <- as.list(stats::setNames(getOption("contrasts"), c("(unordered)", "(ordered)")))
  labels <- vapply(tr$variables[predictors], variable_label, "")
  for (label in setdiff(names(given), labels)) {
    warning(gettextf("variable '%s' is absent, its contrast will be ignored", label), call. = FALSE)
  }
  is_standard <- all(vapply(defaults, is_standard_contrast, NA))
  chosen <- if (is_standard && !has_usual_contrasts()) defaults else list()
  for (text in predictors) {
    own <- given[[labels[[text]]]]
    contrast <- if (is.null(own)) column_contrast(tr, str2lang(text)) else own
    if (!is_standard || !(is.null(contrast) || is_standard_contrast(contrast))) {
      contrast <- if (in_memory(tr$table)) {
        contrasts_in_frame(frame()[[labels[[text]]]], own)
      } else {
        contrasts_without_levels(contrast, labels[[text]])
      }
    }
    chosen[[text]] <- if (is.matrix(contrast)) contrast_matrix(contrast) else contrast
  }
  if (length(chosen)) chosen
}

column_contrast <- function(tr, e) {
  x <- if (is.name(e)) column_of(tr, as.character(e))
  marked <- attr(x, "contrasts")
  if (is.null(marked) && is.ordered(x)) getOption("contrasts")[[2]] else marked
}

contrasts_in_frame <- function(x, given) {
  if (is.numeric(x) || inherits(x, c("Date", "POSIXt", "difftime"))) {
    return(given)
  }
  if (is.character(x)) x <- factor(x)
  if (!is.null(given)) stats::contrasts(x, if (is.matrix(given)) ncol(given)) <- given
  as.matrix(stats::contrasts(x))
}

contrasts_without_levels <- function(contrast, label) {
  # Given as functions, treatment contrasts would name their columns by number.
  for (name in setdiff(standard_contrasts, c("contr.treatment", "contr.SAS"))) {
    if (identical(contrast, getExportedValue("stats", name))) contrast <- name
  }
  if (!is.matrix(contrast) && !is_standard_contrast(contrast)) {
    abort(
      "for data that is not in memory, the contrasts of ", label, " must be a matrix or one of ",
      toString(dQuote(standard_contrasts, FALSE))
    )
  }
  contrast
}

contrast_matrix <- function(x) {
  engine("relfit.r.models:contrast_matrix", to_engine(x, "contrasts"), as.list(colnames(x)))
}

# A variable's name in R's model frame.
variable_label <- function(e) deparse1(e, backtick = !is.name(e))
