-- A graph convolutional network that learns to classify nodes from the labels of a few, after Kipf
-- and Welling (2017). Index i is the step, and j the layer.
--
-- Tables: nodes (node, x), edges (source, target), with each edge in both directions,
--         labels (node, label), with labels from 0, and initial_weights (layer, w).
-- Parameters: $layers, $rate.

-- Each node is linked to itself too, and a link is weighted by the degrees of its ends.
CREATE TABLE links AS
WITH looped AS (SELECT source, target FROM edges UNION ALL SELECT node, node FROM nodes),
     degrees AS (SELECT source AS node, count(*) AS degree FROM looped GROUP BY source)
SELECT source, target, 1 / sqrt(s.degree * t.degree) AS a
FROM looped JOIN degrees AS s ON s.node = source JOIN degrees AS t ON t.node = target;

CREATE TABLE W[0][j:1...$layers] AS
SELECT w, 0 * w AS m, 0 * w AS v FROM initial_weights WHERE layer = j;

CREATE TABLE H[i:0...][0] (node, h) AS SELECT node, x FROM nodes;

CREATE TABLE Z[i:0...][j:1...$layers] (node, z) AS
WITH messages AS (SELECT node AS source, matmul(h, w) AS message FROM H[i][j-1], W[i][j])
SELECT target, SUM(a * message) FROM links JOIN messages USING (source) GROUP BY target;

CREATE TABLE H[i:0...][j:1...$layers-1] (node, h) AS SELECT node, relu(z) FROM Z[i][j];

CREATE TABLE loss[i:0...] (cross_entropy) AS
SELECT -AVG(log_softmax(z)[label + 1]) FROM Z[i][$layers] JOIN labels USING (node);

CREATE TABLE W[i:1...][j:1...$layers] AS
SELECT unnest(adam(W.w, G.w, W.m, W.v, i, rate := $rate))
FROM W[i-1][j], GRADIENT(loss[i-1], W[i-1][j]) AS G;
