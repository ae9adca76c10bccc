# Reads formulas and two tables as JSON, and writes R's model matrix for each formula: its names,
# and a weighted sum of each column, on the training table and on the new one.
suppressMessages(library(splines))
invisible(Sys.setlocale("LC_COLLATE", "C"))
question <- jsonlite::fromJSON(file("stdin"))
training <- data.frame(question$training, check.names = FALSE)
new <- data.frame(question$new, check.names = FALSE)

describe <- function(x) {
  if (!all(is.finite(x))) stop("infinite values")
  list(rows = nrow(x), sums = I(as.vector(sqrt(seq_len(nrow(x))) %*% x)))
}

answer <- function(text) {
  frame <- model.frame(as.formula(text), training, drop.unused.levels = TRUE)
  if (!nrow(frame)) stop("no rows")
  model <- terms(frame)
  x <- model.matrix(model, frame)
  labels <- attr(model, "term.labels")[setdiff(unique(attr(x, "assign")), 0)]
  result <- list(names = I(as.character(colnames(x))), terms = I(labels), training = describe(x))
  # R works these out afresh on new data, where relfit keeps what training found.
  afresh <- "(mean|sd|var|median|quantile|\\bmin|\\bmax|range|as.numeric|as.integer|unclass)\\(|cut.*labels"
  afresh <- paste0(afresh, "|ns\\(scale")
  if (!grepl(afresh, text) && attr(model, "response") == 1) try(silent = TRUE, {
    levels <- .getXlevels(model, frame)
    # R also drops a new row that lacks the variable of a removed term. relfit predicts it.
    frame <- model.frame(model, new, xlev = levels, na.action = na.pass)
    used <- seq_along(frame) %in% attr(model, "offset")
    if (length(labels)) used <- used | rowSums(attr(model, "factors")[, labels, drop = FALSE]) > 0
    complete <- if (any(used)) complete.cases(frame[used]) else TRUE
    x <- model.matrix(model, frame, contrasts.arg = attr(x, "contrasts"))
    result$new <- describe(x[complete, , drop = FALSE])
  })
  result
}

answers <- lapply(question$formulas, function(text) {
  failed <- function(error) list(error = conditionMessage(error))
  c(list(formula = text), tryCatch(suppressWarnings(answer(text)), error = failed))
})
cat(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = I(13)))
