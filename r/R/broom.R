# broom's methods for R's own classes serve these models too. It warns of any subclass, though.

tidy.rf_model <- function(x, ...) without_subclass_warning(NextMethod())

glance.rf_model <- function(x, ...) {
  figures <- without_subclass_warning(NextMethod())
  # For these broom counts the rows, where nobs() counts events or adds up weights.
  if (inherits(x, c("coxph", "multinom"))) figures$nobs <- as_count(x$engine$about$rows)
  figures
}

augment.rf_model <- function(x, ...) without_subclass_warning(NextMethod())

without_subclass_warning <- function(code) {
  withCallingHandlers(code, warning = function(w) {
    if (grepl("maintained\\s+by", conditionMessage(w))) invokeRestart("muffleWarning")
  })
}
