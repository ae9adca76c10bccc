\name{relfit-package}
\alias{relfit-package}
\alias{relfit}
\docType{package}
\title{R's regressions on tables larger than memory}
\description{
Put \code{rf_} before a call to \code{lm}, \code{glm}, \code{multinom}, \code{polr} or
\code{coxph}, and give it a data frame, a path or a lazy table. The model has R's numbers and
R's methods. Start with \code{\link{rf_glm}}, or \code{vignette("relfit")}.
}
\section{The engine}{
The work is done by relfit's Python package. \code{Rscript r/install.R}, in a clone of relfit,
installs it in a folder of its own under \code{tools::R_user_dir("relfit")}. To use another
Python, set \env{RETICULATE_PYTHON} before R starts. The first large fit after installing takes
some seconds longer, to compile.
}
\section{Options}{
\describe{
\item{\code{relfit.max_rows}}{The most rows of a file or a database for which R will hold a
  value each, as \code{fitted}, \code{residuals} and \code{plot} need. The default is ten million.}
\item{\code{relfit.chunk_cells}}{How many cells of a lazy table are fetched at a time. The default
  is two million.}
\item{\code{relfit.progress}}{\code{FALSE} hides the line that a long fit prints every few seconds.}
}
}
\section{Conditions}{
Errors have the class \code{relfit_error}, and most also one of \code{relfit_formula_error},
\code{relfit_data_error}, \code{relfit_fit_error}, \code{relfit_sql_error} and
\code{relfit_no_engine}. Warnings have the class \code{relfit_warning}.
}
\keyword{package}
