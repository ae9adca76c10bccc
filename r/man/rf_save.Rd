\name{rf_save}
\alias{rf_save}
\alias{rf_load}
\title{Share a model with Python, the command line and the server}
\description{
These write and read relfit's own format, which holds no rows and no code.
}
\usage{
rf_save(object, file)

rf_load(file)
}
\arguments{
\item{object}{a model or a path from this package.}
\item{file}{a file's name.}
}
\details{
A loaded model summarises and predicts. It has no training data, so no residuals and no refits. A
model with a term that only R can evaluate cannot be saved this way.

\code{saveRDS} and \code{readRDS} keep all of a model, for use in R. That includes a data frame
that it was fitted to, as with R's own models. Of a file it keeps the path. A lazy table's
connection cannot be kept, so such a model comes back as from \code{rf_load}.
}
\value{\code{rf_save} returns \code{file} invisibly, and \code{rf_load} the model.}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
path <- tempfile(fileext = ".relfit")
rf_save(rf_lm(dist ~ speed, cars), path)
predict(rf_load(path), data.frame(speed = 20))
\dontshow{\})}
}
