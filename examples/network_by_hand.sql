-- network.sql with its backward pass written by hand, as in Jankov et al., "Declarative Recursive
-- Computation on an RDBMS" (2019). Index i is the step, j the layer.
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

-- A row of scores may span several blocks, so softmax takes its maximum and its sum over them all.
-- The blocks are transposed, because a vector spreads over a matrix's rows.
CREATE TABLE A[i:0...][j:$layers] (COL, ACT) AS
WITH peak AS (SELECT MAX(row_max(VAL)) AS score FROM Z[i][j]),
     powers AS (SELECT COL, exp(t(VAL) - score) AS power FROM Z[i][j], peak)
SELECT COL, t(power / (SELECT SUM(col_sums(power)) FROM powers)) FROM powers;

CREATE TABLE loss[i:0...] (cross_entropy) AS
SELECT -SUM(total(Y.MAT * ln(greatest(A.ACT, 1e-30))) / n_rows(Y.MAT))
FROM A[i][$layers] JOIN targets AS Y ON Y.COL = A.COL AND Y.ROW = i % $batches;

-- Backward. E is the gradient of the batch's mean loss with respect to a layer's sums.

CREATE TABLE E[i:0...][j:$layers] (COL, ERR) AS
SELECT A.COL, (A.ACT - Y.MAT) / n_rows(Y.MAT)
FROM A[i][j] JOIN targets AS Y ON Y.COL = A.COL AND Y.ROW = i % $batches;

CREATE TABLE E[i:0...][j:1...$layers-1] (COL, ERR) AS
SELECT W.ROW, SUM(matmul(E.ERR, t(W.MAT))) * relu_derivative(A.ACT)
FROM E[i][j+1], W[i][j+1], A[i][j]
WHERE E.COL = W.COL AND W.ROW = A.COL
GROUP BY W.ROW, A.ACT;

CREATE TABLE W[i:1...][j:1...$layers] (ROW, COL, MAT) AS
SELECT W.ROW, W.COL, W.MAT - $rate * matmul(t(A.ACT), E.ERR)
FROM W[i-1][j], A[i-1][j-1], E[i-1][j]
WHERE W.ROW = A.COL AND W.COL = E.COL;

CREATE TABLE B[i:1...][j:1...$layers] (COL, VEC) AS
SELECT COL, VEC - $rate * col_sums(ERR) FROM B[i-1][j] JOIN E[i-1][j] USING (COL);

-- Scoring. H is layer j for the table unseen (ROW, COL, MAT), with the weights of step i.

CREATE TABLE H[i:0...][0] (ROW, COL, ACT) AS SELECT * FROM unseen;

CREATE TABLE H[i:0...][j:1...$layers] (ROW, COL, ACT) AS
SELECT ROW, COL, CASE WHEN j < $layers THEN relu(VAL + VEC) ELSE VAL + VEC END
FROM (
    SELECT H.ROW, W.COL, SUM(matmul(H.ACT, W.MAT)) AS VAL
    FROM H[i][j-1] JOIN W[i][j] ON H.COL = W.ROW
    GROUP BY H.ROW, W.COL
) JOIN B[i][j] USING (COL);
