\name{rf_sql}
\alias{rf_sql}
\alias{rf_connect}
\title{Recursive SQL over vectors and matrices}
\description{
Run relfit's SQL, in which a table has numbered versions and a rule computes each from earlier
ones. relfit's manual describes the language.
}
\usage{
rf_connect(path = NULL, ..., cluster = NULL)

rf_sql(con, script, params = list(), tables = list())
}
\arguments{
\item{path}{a database file. By default, the database is in memory.}
\item{...}{the options of the engine's \code{relfit.connect}, such as \code{seed} and
  \code{memory_limit}.}
\item{cluster}{the result of \code{\link{rf_cluster}}.}
\item{con}{the result of \code{rf_connect}. \code{close} ends it.}
\item{script}{one or more statements.}
\item{params}{a value for each \code{$name} in the script.}
\item{tables}{data and models, by the names that the script gives them. They stay registered.}
}
\value{\code{rf_sql} returns the last statement's rows, as a data frame.}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
con <- rf_connect()
rf_sql(con, "
  CREATE TABLE root[0] (x) AS SELECT 1e0;
  CREATE TABLE root[i:1...] (x) AS SELECT (x + $of / x) / 2 FROM root[i-1];
  FROM root[6]", params = list(of = 2))
rf_sql(con, "FROM ML.PREDICT(MODEL m, TABLE cars) LIMIT 3",
       tables = list(m = rf_lm(dist ~ speed, cars), cars = cars))
close(con)
\dontshow{\})}
}
