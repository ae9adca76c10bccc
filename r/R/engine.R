# Finding the Python engine, and calling it.

state <- new.env(parent = emptyenv())

# install.R makes its environment here.
own_python <- function() {
  folder <- file.path(tools::R_user_dir("relfit"), "python")
  file.path(folder, if (.Platform$OS.type == "windows") "Scripts/python.exe" else "bin/python")
}

engine_module <- function() {
  if (!is.null(state$module)) {
    return(state$module)
  }
  python <- Sys.getenv("RETICULATE_PYTHON")
  # Left to find a Python by itself, reticulate may download one.
  if (!nzchar(python) && !reticulate::py_available()) {
    python <- own_python()
    if (file.exists(python)) reticulate::use_python(python, required = TRUE)
  }
  if (nzchar(python) && !file.exists(python) && !nzchar(Sys.which(python))) {
    no_engine("there is no ", python)
  }
  prefer_own_libraries()
  state$module <- tryCatch(
    # reticulate takes any pyproject.toml nearby for Poetry's, and warns.
    suppressWarnings(reticulate::import("relfit.r.calls")),
    error = function(e) no_engine(strsplit(conditionMessage(e), "\n")[[1]][1])
  )
}

# R names the system's folders in LD_LIBRARY_PATH, so a Python from elsewhere would start with the
# system's libpython. Unnamed, they are still searched, but last.
prefer_own_libraries <- function() {
  folders <- strsplit(Sys.getenv("LD_LIBRARY_PATH"), ":")[[1]]
  is_system <- grepl("^(/usr)?/lib(64|/[^/]*-linux-[^/]*)?/?$", folders)
  if (any(is_system)) Sys.setenv(LD_LIBRARY_PATH = paste(folders[!is_system], collapse = ":"))
}

# Examples and tests run only where there is one.
has_engine <- function() tryCatch(!is.null(engine_module()), relfit_no_engine = function(e) FALSE)

no_engine <- function(...) {
  abort(
    "relfit's Python engine was not found: ", ..., ".\n",
    "Run `Rscript r/install.R` in a clone of relfit, which installs one. Or set ",
    "RETICULATE_PYTHON to a Python that has relfit. Then restart R.",
    class = "relfit_no_engine"
  )
}

# Calls a function of the engine, named as "module:function".
engine <- function(.name, ...) invoke(NULL, .name, ...)

# Calls a method of one of the engine's objects. A NULL option keeps the engine's default.
invoke <- function(.target, .name, ...) {
  arguments <- list(...)
  named <- nzchar(if (is.null(names(arguments))) character(length(arguments)) else names(arguments))
  options <- Filter(Negate(is.null), arguments[named])
  outcome <- engine_module()$run(
    .target, .name, unname(arguments[!named]), if (length(options)) options,
    function(texts) order(texts), isTRUE(getOption("relfit.progress", TRUE))
  )
  for (text in outcome$warnings) warn(text)
  if (!is.null(outcome$interrupted)) {
    signalCondition(structure(list(), class = c("interrupt", "condition")))
    invokeRestart("abort")
  }
  if (!is.null(outcome$error)) {
    kind <- tolower(sub("Error$", "", outcome$class))
    abort(outcome$error, class = if (nzchar(kind)) paste0("relfit_", kind, "_error"))
  }
  from_engine(outcome$value)
}

abort <- function(..., class = NULL) {
  stop(errorCondition(paste0(...), class = c(class, "relfit_error")))
}

warn <- function(text) warning(warningCondition(text, class = "relfit_warning"))

# An object of the engine does not survive saveRDS.
is_live <- function(handle) !is.null(handle) && !reticulate::py_is_null_xptr(handle)

# R's 5 is a double, which the engine would not take for a count.
with_whole_numbers <- function(options) {
  lapply(options, function(x) {
    is_plain <- is.double(x) && length(x) == 1 && is.null(attributes(unname(x)))
    if (is_plain && isTRUE(x %% 1 == 0 && abs(x) < 2^31)) as.integer(x) else x
  })
}

# The options that say where a fit runs.
resources <- function(memory_limit, threads, cluster) {
  if (is.numeric(memory_limit)) memory_limit <- sprintf("%.0f", memory_limit)
  with_whole_numbers(list(
    memory_limit = memory_limit, threads = threads,
    cluster = if (!is.null(cluster)) handle_of(cluster, "rf_cluster")
  ))
}

handle_of <- function(x, class) {
  if (!inherits(x, class)) abort("expected what ", class, "() returns, not a ", class(x)[1])
  if (!is_live(x$handle)) abort("this comes from another R process. Call ", class, "() again.")
  x$handle
}
