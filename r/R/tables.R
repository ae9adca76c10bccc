# The three kinds of data: in memory, in files, and in a database.

rf_read <- function(source, ...) {
  if (!is.character(source) || length(source) != 1 || is.na(source)) {
    abort("give one path, glob or address. For several files, use a glob such as \"data/*.csv\".")
  }
  # A model reads its files again later, when the working folder may be another.
  source <- path.expand(source)
  if (!grepl("^([[:alpha:]][[:alnum:]+.-]*:|[/\\\\])", source)) source <- file.path(getwd(), source)
  options <- with_whole_numbers(list(...))
  listed <- intersect(c("columns", "types", "na"), names(options))
  options[listed] <- lapply(options[listed], as.list)
  table <- list(address = source, options = options, cache = new.env())
  class(table) <- "rf_read"
  open_source(table)
  table
}

print.rf_read <- function(x, ...) {
  cat("<relfit source: ", open_source(x)$label, ">\n", sep = "")
  cat(strwrap(paste("Columns:", toString(column_names(x))), exdent = 2), sep = "\n")
  invisible(x)
}

head.rf_read <- function(x, n = 6L, ...) collect_rows(open_source(x), column_names(x), n)

as.data.frame.rf_read <- function(x, ...) head.rf_read(x, Inf)

collect_rows <- function(source, columns, n) {
  engine("relfit.r.tables:collect", source, as.list(columns), n)
}

# A list of columns if the data is in memory. Otherwise an rf_read or a lazy table.
as_table <- function(data) {
  if (inherits(data, c("rf_read", "tbl_lazy"))) {
    return(data)
  }
  if (is.character(data) && !is.matrix(data)) {
    return(rf_read(data))
  }
  if (is.environment(data)) {
    return(as.list(data))
  }
  if (is.null(data) || is.list(data)) {
    return(if (is.data.frame(data)) data else as.list(data))
  }
  if (!is.object(data)) {
    abort("data must be a data frame, a path or a lazy table, not a ", class(data)[1])
  }
  as.data.frame(data)
}

in_memory <- function(table) !inherits(table, c("rf_read", "tbl_lazy"))

column_names <- function(table) {
  if (inherits(table, "rf_read")) {
    return(as.character(open_source(table)$names))
  }
  if (in_memory(table)) setdiff(as.character(names(table)), c("", NA)) else colnames(table)
}

# The engine's source. Text columns in `as_factors` are sent as factors, which is much quicker.
open_source <- function(table, as_factors = character()) {
  if (inherits(table, "tbl_lazy")) {
    return(open_lazy(table))
  }
  if (inherits(table, "rf_read")) {
    if (!is_live(table$cache$handle)) {
      table$cache$handle <- do.call(engine, c("relfit.io:read", table$address, table$options))
    }
    return(table$cache$handle)
  }
  names <- column_names(table)
  engine("relfit.r.tables:data_frame", as.list(enc2utf8(names)), nrow(table), function(i) {
    x <- table[[names[i]]]
    to_engine(if (is.character(x) && names[i] %in% as_factors) as_factor(x) else x, names[i])
  })
}
