import { type ReactNode, type SubmitEvent, useId, useLayoutEffect, useRef } from "react";
import { Button } from "./Button";
import { ErrorNotice } from "./Notice";

interface Props {
  title: string;
  /** The button that submits. */
  confirm: ReactNode;
  error: Error | null;
  onSubmit: (form: FormData) => void;
  onClose: () => void;
  children: ReactNode;
}

/** A modal form, open for as long as it is rendered. */
export function Dialog({ title, confirm, error, onSubmit, onClose, children }: Props) {
  const id = useId();
  const ref = useRef<HTMLDialogElement>(null);

  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    // Closing it before it leaves the document is what gives the focus back to the button that opened it.
    return () => dialog?.close();
  }, []);

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    onSubmit(new FormData(event.currentTarget));
  }

  return (
    <dialog ref={ref} aria-labelledby={id} onClose={onClose}>
      <form className="stack" onSubmit={submit}>
        <h2 id={id}>{title}</h2>
        {children}
        <ErrorNotice error={error} />
        <footer className="row">
          <Button onClick={onClose}>Go back</Button>
          {confirm}
        </footer>
      </form>
    </dialog>
  );
}
