-- k-means by Lloyd's algorithm.
--
-- Tables: points (id, x) and initial_centres (k, c).
-- Parameters: $steps.

CREATE TABLE centres[0] AS FROM initial_centres;

CREATE TABLE nearest[i:0...] AS
SELECT id, x, k FROM points, centres[i]
QUALIFY row_number() OVER (PARTITION BY id ORDER BY norm(x - c)) = 1;

CREATE TABLE centres[i:1...] AS SELECT k, AVG(x) AS c FROM nearest[i-1] GROUP BY k;

SELECT c FROM centres[$steps] ORDER BY k;
