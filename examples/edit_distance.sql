-- Levenshtein's distance, by dynamic programming:
--   relfit sql examples/edit_distance.sql --param a=kitten --param b=sitting --param m=6 --param n=7
--
-- D[i][j] is the fewest edits that turn the first i letters of $a into the first j of $b.

CREATE TABLE D[0][j:0...] (edits) AS SELECT j;
CREATE TABLE D[i:1...][0] (edits) AS SELECT i;

CREATE TABLE D[i:1...][j:1...] (edits) AS
SELECT least(deleted.edits + 1, inserted.edits + 1, kept.edits + (($a)[i] != ($b)[j])::INT)
FROM D[i-1][j] AS deleted, D[i][j-1] AS inserted, D[i-1][j-1] AS kept;

SELECT edits FROM D[$m][$n];
