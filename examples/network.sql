-- A feed-forward network, trained by stochastic gradient descent. Index i is the step, j the layer.
--
-- Every matrix is cut into blocks. A weight block (ROW, COL) joins column block ROW of one layer
-- to column block COL of the next. Activations have a row for each example of the batch.
--
-- Tables: initial_weights (LAYER, ROW, COL, MAT), initial_biases (LAYER, COL, VEC),
--         inputs (ROW, COL, MAT) and targets (ROW, COL, MAT), in which ROW is the batch.
-- Parameters: $layers, $batches, $rate.

CREATE TABLE W[0][j:1...$layers] AS SELECT ROW, COL, MAT FROM initial_weights WHERE LAYER = j;
CREATE TABLE B[0][j:1...$layers] AS SELECT COL, VEC FROM initial_biases WHERE LAYER = j;

-- Forward

CREATE TABLE A[i:0...][0] (COL, ACT) AS
SELECT COL, MAT FROM inputs WHERE ROW = i % $batches;

CREATE TABLE A[i:0...][j:1...$layers-1] (COL, ACT) AS
SELECT W.COL, relu(SUM(matmul(A.ACT, W.MAT)) + B.VEC)
FROM A[i][j-1], W[i][j], B[i][j]
WHERE A.COL = W.ROW AND W.COL = B.COL
GROUP BY W.COL, B.VEC;

CREATE TABLE Z[i:0...][j:$layers] (COL, VAL) AS
SELECT W.COL, SUM(matmul(A.ACT, W.MAT)) + B.VEC
FROM A[i][j-1], W[i][j], B[i][j]
WHERE A.COL = W.ROW AND W.COL = B.COL
GROUP BY W.COL, B.VEC;

-- A row of scores may span several blocks, so the blocks' parts of its logsumexp are joined, with
-- the largest taken out lest the sum overflow. Each vector has an element for each example.
CREATE TABLE loss[i:0...] (cross_entropy) AS
WITH parts AS (
    SELECT logsumexp(Z.VAL) AS part, row_sums(Z.VAL * Y.MAT) AS score
    FROM Z[i][$layers] JOIN targets AS Y ON Y.COL = Z.COL AND Y.ROW = i % $batches
), peaks AS (SELECT MAX(stop_gradient(part)) AS peak FROM parts)
SELECT total(peak + ln(SUM(exp(part - peak))) - SUM(score)) / n_cols(peak)
FROM parts, peaks GROUP BY peak;

-- Update. network_by_hand.sql spells out the backward pass that GRADIENT derives.

CREATE TABLE W[i:1...][j:1...$layers] (ROW, COL, MAT) AS
SELECT ROW, COL, W.MAT - $rate * G.MAT
FROM W[i-1][j] JOIN GRADIENT(loss[i-1], W[i-1][j]) AS G USING (ROW, COL);

CREATE TABLE B[i:1...][j:1...$layers] (COL, VEC) AS
SELECT COL, B.VEC - $rate * G.VEC
FROM B[i-1][j] JOIN GRADIENT(loss[i-1], B[i-1][j]) AS G USING (COL);

-- Scoring. H is layer j for the table unseen (ROW, COL, MAT), with the weights of step i.

CREATE TABLE H[i:0...][0] (ROW, COL, ACT) AS SELECT * FROM unseen;

CREATE TABLE H[i:0...][j:1...$layers] (ROW, COL, ACT) AS
SELECT ROW, COL, CASE WHEN j < $layers THEN relu(VAL + VEC) ELSE VAL + VEC END
FROM (
    SELECT H.ROW, W.COL, SUM(matmul(H.ACT, W.MAT)) AS VAL
    FROM H[i][j-1] JOIN W[i][j] ON H.COL = W.ROW
    GROUP BY H.ROW, W.COL
) JOIN B[i][j] USING (COL);
