from pinmatrix.cli import main

raise SystemExit(main())
