set terminal svg size 720,420 font "sans-serif,14" background "white"
set logscale xy
set xrange [0.8:1250]
set yrange [0.1:300]
set grid
set key bottom right
set xlabel "Machines"
set ylabel "Seconds until all are running and named"
plot $seconds using 1:5 with linespoints lw 2 pt 9 lc "#7b42bc" title "Terraform", \
     $seconds using 1:4 with linespoints lw 2 pt 5 lc "#d55e00" title "salt-cloud -P", \
     $seconds using 1:3 with linespoints lw 2 pt 7 lc "#0072b2" title "Natron", \
     $seconds using 1:2 with lines lw 2 dt 2 lc "#555555" title "Floor"
