# Installs the R package, and a Python environment for its engine: Rscript r/install.R [EXTRAS]
# EXTRAS are the engine's, such as "cluster,excel". PYTHON names the Python to make it from.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
package <- dirname(normalizePath(gsub("~+~", " ", script, fixed = TRUE)))
is_windows <- .Platform$OS.type == "windows"

run <- function(program, ..., advice) {
  if (suppressWarnings(system2(program, shQuote(c(...))))) stop(advice, call. = FALSE)
}

# Where install.packages would offer to put them, if the first library is read-only.
library <- .libPaths()[1]
if (file.access(library, 2)) {
  library <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]][1])
  dir.create(library, showWarnings = FALSE, recursive = TRUE)
  .libPaths(c(library, .libPaths()))
}
has_reticulate <- function() {
  nzchar(system.file(package = "reticulate")) && utils::packageVersion("reticulate") >= "1.28"
}
if (!has_reticulate()) try(utils::install.packages("reticulate", library))
if (!has_reticulate()) {
  stop("relfit needs the R package reticulate: on Debian, r-cran-reticulate.", call. = FALSE)
}

source(file.path(package, "R", "engine.R"))
python <- own_python()
folder <- dirname(dirname(python))
extras <- if (length(commandArgs(TRUE))) paste0("[", paste(commandArgs(TRUE), collapse = ","), "]")
prefer_own_libraries()
message("Installing the engine into ", folder, ". Compiling it takes a minute or two.")
run(
  Sys.getenv("PYTHON", if (is_windows) "python" else "python3"), "-m", "venv", folder,
  advice = "relfit needs Python 3.11 or later, with venv. If it has another name, set PYTHON."
)
run(
  python, "-m", "pip", "install", "--quiet", paste0(dirname(package), extras),
  advice = "pip could not install the engine. Its messages are above."
)
run(
  file.path(R.home("bin"), "R"), "CMD", "INSTALL", paste0("--library=", library), package,
  advice = "R could not install the package. Its messages are above."
)
run(
  file.path(R.home("bin"), "Rscript"), "-e", "invisible(relfit::rf_lm(dist ~ speed, cars))",
  advice = "the package is installed, but cannot fit a model. Its messages are above."
)
message("Done. In R: library(relfit); ?rf_glm")
