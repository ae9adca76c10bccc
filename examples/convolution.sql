-- A layer of 3 x 3 convolutions with no padding: each output is a sum of nine shifted images.
--
-- Tables: images (id, pixels) and kernels (channel, dy, dx, weight), in which dy and dx are 0 to 2.

SELECT relu(SUM(
    weight * submatrix(pixels, 1 + dy, n_rows(pixels) - 2 + dy, 1 + dx, n_cols(pixels) - 2 + dx)
)) AS features
FROM images, kernels
GROUP BY id, channel
ORDER BY id, channel;
