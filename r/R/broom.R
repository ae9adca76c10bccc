# broom's methods for R's own classes serve these models too. It warns of any subclass, though.

tidy.rf_model <- function(x, ...) without_subclass_warning(NextMethod())

glance.rf_model <- function(x, ...) {
  figures <- without_subclass_warning(NextMethod())
  # For some classes, broom counts the rows where nobs() counts events or adds up weights.
  has_own <- exists(paste0("nobs.", class(x)[3]), asNamespace("broom"), inherits = FALSE)
  if (has_own) figures$nobs <- as_count(x$engine$about$rows)
  figures
}

augment.rf_model <- function(x, ...) without_subclass_warning(NextMethod())

without_subclass_warning <- function(code) {
  withCallingHandlers(code, warning = function(w) {
    if (grepl("maintained\\s+by", conditionMessage(w))) invokeRestart("muffleWarning")
  })
}
