from bisect_ort.frozen import main

main()
