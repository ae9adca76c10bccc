\name{rf_read}
\alias{rf_read}
\title{Open files, with options}
\description{
A fit takes a path as it is. \code{rf_read} is for giving the reader options, and for looking at
the table. It loads no rows until \code{head} or \code{as.data.frame} asks for them.
}
\usage{
rf_read(source, ...)
}
\arguments{
\item{source}{a path, a glob, a folder or an address: CSV and other delimited text, Parquet, JSON
  lines or, with the engine's extras, Excel, Delta Lake and Iceberg.}
\item{...}{the options of the engine's \code{relfit.read}, such as \code{columns},
  \code{types = c(zip = "text")}, \code{na} and \code{decimal}. The page on data sources in
  relfit's manual lists them.}
}
\value{An object for the argument \code{data} or \code{newdata}.}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
path <- tempfile(fileext = ".csv")
writeLines(c("zone;paid", "1;2,5", "1;-999", "2;4,0", "2;5,5"), path)
claims <- rf_read(path, types = c(zone = "text"), na = "-999")
head(claims)
rf_lm(paid ~ zone, claims)
\dontshow{\})}
}
