# Vectors to and from the engine, as bytes. relfit/r/vectors.py is the other half.

is_sendable <- function(x) {
  if (is.array(x) && length(dim(x)) > 1) {
    return(is.matrix(x) && (is.numeric(x) || is.logical(x)))
  }
  typeof(x) %in% c("logical", "integer", "double", "character") || inherits(x, "POSIXlt")
}

to_engine <- function(x, name) {
  if (!is_sendable(x)) {
    abort("the column ", name, " is a ", class(x)[1], ", which a model cannot use")
  }
  bytes <- function(values) writeBin(values, raw())
  if (is.matrix(x)) {
    return(list(type = "matrix", bytes = bytes(as.double(unclass(x))), columns = ncol(x)))
  }
  if (is.factor(x) || is.character(x)) {
    coded <- if (is.factor(x)) x else as_factor(x)
    return(list(
      type = if (is.factor(x)) "factor" else "character", bytes = bytes(as.integer(coded)),
      levels = as.list(enc2utf8(replace(levels(coded), is.na(levels(coded)), "NA")))
    ))
  }
  if (inherits(x, c("Date", "POSIXt"))) {
    return(list(type = if (inherits(x, "Date")) "Date" else "POSIXct", bytes = bytes(as.double(x))))
  }
  type <- if (inherits(x, "integer64")) "integer64" else typeof(x)
  attributes(x) <- NULL
  list(type = type, bytes = bytes(x))
}

# factor() of text, but quicker: grouping() goes by the strings' addresses, and hashes nothing.
as_factor <- function(x) {
  x <- enc2utf8(as.vector(x))
  rows <- grouping(x)
  ends <- attr(rows, "ends")
  levels <- sort(unique(x[rows[ends]]))
  codes <- integer(length(x))
  codes[rows] <- rep.int(match(x[rows[ends]], levels), diff(c(0L, ends)))
  attributes(codes) <- list(levels = levels, class = "factor")
  codes
}

from_engine <- function(x) {
  if (!is.list(x) || is.object(x)) {
    return(x)
  }
  read <- function(what, size) readBin(x$bytes, what, length(x$bytes) / size)
  doubles <- function() replace(read("double", 8), from_engine(x$missing) + 1, NA)
  value <- switch(x$type,
    list = stats::setNames(lapply(x$items, from_engine), unlist(x$names)),
    table = as_data_frame(stats::setNames(lapply(x$columns, from_engine), unlist(x$names))),
    lists = as_lists(from_engine(x$values), from_engine(x$lengths)),
    logical = as.logical(read("integer", 4)),
    integer = read("integer", 4),
    integer64 = as_integer64(read("double", 8)),
    double = doubles(),
    Date = .Date(doubles()),
    POSIXct = .POSIXct(doubles(), "UTC"),
    character = as.character(x$levels)[read("integer", 4)],
    factor = structure(read("integer", 4), levels = as.character(x$levels), class = "factor")
  )
  if (!is.null(x$dim)) dim(value) <- x$dim
  value
}

# R prints NA as a blank in its tables, and NaN as it is.
nan_as_na <- function(x) replace(x, is.na(x), NA)

as_data_frame <- function(columns) {
  rows <- if (length(columns)) NROW(columns[[1]]) else 0L
  structure(columns, class = "data.frame", row.names = .set_row_names(rows))
}

as_lists <- function(values, lengths) {
  owners <- factor(rep(seq_along(lengths), replace(lengths, is.na(lengths), 0)), seq_along(lengths))
  replace(unname(split(values, owners)), is.na(lengths), list(NULL))
}

as_integer64 <- function(bits) {
  if (!requireNamespace("bit64", quietly = TRUE)) {
    abort("the result has integers beyond 2^53. Install bit64 to hold them, or cast them to text.")
  }
  structure(bits, class = "integer64")
}
