-- The layers of Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional
-- Networks" (2017).
--
-- Tables: nodes (node, x), edges (source, target), with each edge in both directions, and
--         weights (layer, w).
-- Parameters: $layers.

-- Each node is linked to itself too, and a link is weighted by the degrees of its ends.
CREATE TABLE links AS
WITH looped AS (SELECT source, target FROM edges UNION ALL SELECT node, node FROM nodes),
     degrees AS (SELECT source AS node, count(*) AS degree FROM looped GROUP BY source)
SELECT source, target, 1 / sqrt(s.degree * t.degree) AS a
FROM looped JOIN degrees AS s ON s.node = source JOIN degrees AS t ON t.node = target;

CREATE TABLE H[0] (node, h) AS FROM nodes;

CREATE TABLE H[j:1...$layers] (node, h) AS
SELECT target, relu(SUM(a * matmul(h, w)))
FROM links JOIN H[j-1] ON node = source, weights
WHERE layer = j
GROUP BY target;

SELECT h FROM H[$layers] ORDER BY node;
