\name{rf_cluster}
\alias{rf_cluster}
\title{Workers on Ray}
\description{
Start workers for any number of fits. A fit goes on when one of them freezes or dies. This needs
the engine's extra: \code{Rscript r/install.R cluster}.
}
\usage{
rf_cluster(workers = NULL, ...)
}
\arguments{
\item{workers}{how many. By default, one for each core.}
\item{...}{the options of the engine's \code{relfit.Cluster}, such as \code{address} and
  \code{stragglers}. Without an address, the workers are on this machine.}
}
\value{An object for the argument \code{cluster}. \code{close} ends its workers.}
\examples{
\dontrun{
workers <- rf_cluster(address = "head.example.org:6379", workers = 16)
fit <- rf_glm(claims ~ region, poisson, "s3://books/policies/*.parquet", cluster = workers)
close(workers)
}
}
