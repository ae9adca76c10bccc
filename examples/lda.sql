-- Latent Dirichlet allocation, by collapsed Gibbs sampling.
--
-- The tokens are dealt into $slices. Step i draws new topics for slice i % $slices, all at once,
-- from counts that include every earlier step. So $slices steps make one sweep.
--
-- Tables: tokens (id, doc, word).
-- Parameters: $topics, $slices, $alpha, $beta, and $words, the size of the vocabulary.

-- Under a memory limit DuckDB deals a long text, so the draws, which are slow there, stand apart.
CREATE TABLE dealt[s:0...$slices-1] AS SELECT id, doc, word FROM tokens WHERE id % $slices = s;

CREATE TABLE first[s:0...$slices-1] (id, doc, word, topic) AS
SELECT id, doc, word, random_integer($topics, id) FROM dealt[s];

-- How often each topic is used: in each document, for each word, and in all.
CREATE TABLE ND[0] (doc, n) AS
SELECT doc, float32(SUM(one_hot(topic, $topics))) FROM UNION first[0...$slices-1] GROUP BY doc;

CREATE TABLE NW[0] (word, n) AS
SELECT word, float32(SUM(one_hot(topic, $topics))) FROM UNION first[0...$slices-1] GROUP BY word;

CREATE TABLE NK[0] (n) AS SELECT SUM(n) FROM NW[0];

-- The slice that step i redraws, as its last turn left it.
CREATE TABLE slice[i:0...$slices-1] AS SELECT * FROM first[i];
CREATE TABLE slice[i:$slices...] AS SELECT id, doc, word, new AS topic FROM drawn[i-$slices];

-- A token's own topic is taken out of each count.
CREATE TABLE drawn[i:0...] (id, doc, word, old, new) AS
SELECT id, doc, word, topic, categorical(
    (ND.n - one_hot(topic, $topics) + $alpha) * (NW.n - one_hot(topic, $topics) + $beta)
        / (NK.n - one_hot(topic, $topics) + $words * $beta),
    i, id)
FROM slice[i] JOIN ND[i] USING (doc) JOIN NW[i] USING (word), NK[i];

CREATE TABLE moved[i:0...] AS SELECT doc, word, old, new FROM drawn[i] WHERE new != old;

CREATE TABLE ND[i:1...] (doc, n) AS
SELECT doc, coalesce(n + change, n)
FROM ND[i-1] LEFT JOIN (
    SELECT doc, float32(SUM(one_hot(new, $topics) - one_hot(old, $topics))) AS change
    FROM moved[i-1] GROUP BY doc
) USING (doc);

CREATE TABLE NW[i:1...] (word, n) AS
SELECT word, coalesce(n + change, n)
FROM NW[i-1] LEFT JOIN (
    SELECT word, float32(SUM(one_hot(new, $topics) - one_hot(old, $topics))) AS change
    FROM moved[i-1] GROUP BY word
) USING (word);

CREATE TABLE NK[i:1...] (n) AS
SELECT coalesce(n + change, n)
FROM NK[i-1], (
    SELECT float32(SUM(one_hot(new, $topics) - one_hot(old, $topics))) AS change FROM moved[i-1]
);

-- The log of the joint probability of the words and their topics, for each token.
CREATE TABLE likelihood[i:0...] (per_token) AS
SELECT (
    (SELECT SUM(total(lgamma(float64(n) + $alpha) - lgamma($alpha))
                + lgamma($topics * $alpha) - lgamma(total(n) + $topics * $alpha)) FROM ND[i])
    + (SELECT SUM(total(lgamma(float64(n) + $beta) - lgamma($beta))) FROM NW[i])
    + total(lgamma($words * $beta) - lgamma(float64(n) + $words * $beta))
) / total(float64(n))
FROM NK[i];
