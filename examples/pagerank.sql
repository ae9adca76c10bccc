-- PageRank, by power iteration until the scores stop changing.
--
-- Tables: pages (page) and edges (source, target).
-- Parameters: $damping, $tolerance.

CREATE TABLE links AS
SELECT source, target, 1 / count(*) OVER (PARTITION BY source) AS share FROM edges;

CREATE TABLE rank[0] (page, score) AS SELECT page, 1 / (SELECT count(*) FROM pages) FROM pages;

-- What does not pass along a link is spread evenly: the jumps, and the scores of dead ends.
CREATE TABLE rank[i:1...] (page, score) AS
WITH passed AS (
    SELECT target AS page, $damping * SUM(score * share) AS score
    FROM rank[i-1] JOIN links ON page = source
    GROUP BY target
)
SELECT page, coalesce(score, 0) + (SELECT 1 - SUM(score) FROM passed) / (SELECT count(*) FROM pages)
FROM pages LEFT JOIN passed USING (page);

CREATE TABLE delta[i:1...] (change) AS
SELECT SUM(abs(new.score - old.score)) FROM rank[i] AS new JOIN rank[i-1] AS old USING (page);

SELECT score FROM rank[FIRST i IN 1...1000 WHERE (SELECT change < $tolerance FROM delta[i])]
ORDER BY page;
